//! Conversions between 8-bit pixels and network inputs, and PNG output for debugging.

use std::f32::consts::TAU;
use std::io;
use std::path::Path;

use burn::Tensor;
use drft_base::write_atomically;

use crate::error::{Error, Result};

/// Maps each of `pixel_bytes` from `0..=255` to `-1.0..=1.0`, and writes it to `output`.
pub(crate) fn normalize_pixels(pixel_bytes: &[u8], output: &mut [f32]) {
    output.iter_mut().zip(pixel_bytes).for_each(|(value, &byte)| *value = f32::from(byte) / 127.5 - 1.0);
}

/// Writes `frame` (`[1, H, W, C]`, from -1 to 1) to `image_directory` as `{row_index}-{stream_name}.png`.
pub(crate) fn write_frame_image(
    image_directory: &Path,
    stream_name: &str,
    row_index: usize,
    frame: Tensor<4>,
) -> Result<()> {
    let [_, height, width, channel_count] = frame.dims();
    let values: Vec<f32> = frame.into_data().iter::<f32>().collect();
    let pixel_bytes: Vec<u8> = values
        .chunks_exact(channel_count)
        .flat_map(convert_to_rgb)
        .map(|value| ((value + 1.0) * 127.5).round() as u8)
        .collect();
    let encode_png = |output: &mut dyn io::Write| -> io::Result<()> {
        let mut encoder = png::Encoder::new(output, width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&pixel_bytes)?;
        Ok(writer.finish()?)
    };
    let image_path = image_directory.join(format!("{row_index:05}-{stream_name}.png"));
    std::fs::create_dir_all(image_directory)
        .and_then(|()| write_atomically(&image_path, encode_png))
        .map_err(Error::create_io_mapper(&image_path))
}

/// Returns the color of an RGB or flow pixel. For flow, hue encodes direction and saturation encodes magnitude.
fn convert_to_rgb(pixel: &[f32]) -> [f32; 3] {
    match *pixel {
        [flow_x, flow_y] => [0.0, 1.0, 2.0].map(|channel_index| {
            1.0 - flow_x.hypot(flow_y).sqrt()
                * (1.0 - (flow_y.atan2(flow_x) - channel_index * TAU / 3.0).cos())
        }),
        _ => [pixel[0], pixel[1], pixel[2]],
    }
}
