//! Encodes thumbnails from frames that are already decoded.

use jpeg_encoder::{ColorType, Encoder};

use crate::box_filter::resize_frame;

const THUMBNAIL_JPEG_QUALITY: u8 = 60;

/// Encodes the `pixels` of a [`Sample`](crate::Sample) as a JPEG, with one axis reduced to restore `aspect_ratio`.
///
/// # Panics
///
/// Panics if `pixels` is not an RGB frame of `side_length` x `side_length` pixels.
pub fn encode_thumbnail(pixels: &[u8], side_length: usize, aspect_ratio: f64) -> Vec<u8> {
    let scale_side_length =
        |scale_factor: f64| ((side_length as f64 * scale_factor.min(1.0)).round() as usize).max(1);
    let width = scale_side_length(aspect_ratio);
    let height = scale_side_length(aspect_ratio.recip());
    let resized_pixels = resize_frame(pixels, side_length, [width, height]);

    let mut jpeg_bytes = Vec::new();
    let mut encoder = Encoder::new(&mut jpeg_bytes, THUMBNAIL_JPEG_QUALITY);
    encoder.set_optimized_huffman_tables(true);
    encoder
        .encode(&resized_pixels, width as u16, height as u16, ColorType::Rgb)
        .expect("resized_pixels must have width * height * 3 bytes");
    jpeg_bytes
}
