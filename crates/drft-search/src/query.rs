use drft_base::Span;

/// A search query.
#[derive(Clone, Copy, Debug)]
pub enum Query<'a> {
    /// A description of the moment.
    Sentence(&'a str),
    /// A moment or image that results should resemble. Models trained on a dataset do not support it.
    Example(&'a Example),
}

/// The embedding of a moment or an image. It is valid for libraries that use the same SigLIP checkpoint.
#[derive(Clone, Debug)]
pub struct Example {
    pub(crate) embedding: Vec<f32>,
    /// The moment that `embedding` was computed from, which is excluded from the results. `None` for an image.
    pub(crate) source_moment: Option<ExampleSource>,
}

#[derive(Clone, Debug)]
pub(crate) struct ExampleSource {
    pub content_hash: String,
    pub span: Span,
}

impl<'a> Query<'a> {
    pub(crate) fn as_sentence(self) -> Option<&'a str> {
        match self {
            Self::Sentence(sentence) => Some(sentence),
            Self::Example(_) => None,
        }
    }
}
