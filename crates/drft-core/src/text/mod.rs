//! Text encoding: converts tokens into word, sentence and phrase features.

mod encoder;
mod lstm;
mod phrases;
mod pretrained;
mod words;

pub use encoder::{EncodedText, TextEncoder};
pub use lstm::BiLstm;
pub use phrases::{PhraseAttention, PhraseAttentionOutput};
pub use pretrained::{BertConfig, ClipTextConfig, EncoderCard, EncoderConfig, SentenceEncoder};
pub use words::{WordEmbedding, WordSource};
