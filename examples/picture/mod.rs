//! Saves grey panels as one PNG, for the examples that end in a picture.

use std::error::Error;
use std::path::Path;

use graphc::ndarray::{Array2, ArrayViewD};

const GAP: usize = 6;

/// `panels` is `[rows, columns, height, width]`, from 0 for black to 1 for white. Each element
/// becomes a square of `zoom` pixels.
pub fn save(path: &Path, panels: ArrayViewD<f32>, zoom: usize) -> Result<(), Box<dyn Error>> {
    let &[rows, columns, height, width] = panels.shape() else {
        return Err("a picture needs four axes".into());
    };
    let (down, across) = (height * zoom + GAP, width * zoom + GAP);
    let size = (rows * down - GAP, columns * across - GAP);
    let pixels = Array2::from_shape_fn(size, |(y, x)| {
        let element = panels.get([y / down, x / across, y % down / zoom, x % across / zoom]);
        element.map_or(u8::MAX, |grey| (grey * 255.0).round() as u8)
    });

    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    graphc::data::write_atomically(path, |file| {
        let mut writer = png::Encoder::new(file, size.1 as u32, size.0 as u32).write_header()?;
        writer.write_image_data(&pixels.into_raw_vec_and_offset().0)?;
        Ok(writer.finish()?)
    })?;
    Ok(())
}
