//! Self-contained HTML pages. The templates escape everything that they are given.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use drft_core::base::write_atomically;
use minijinja::Environment;
use minijinja::value::Serde;

use crate::output;

const TEMPLATES: [(&str, &str); 4] = [
    ("layout.html", include_str!("layout.html")),
    ("answer.html", include_str!("answer.html")),
    ("player.js", include_str!("player.js")),
    ("report.html", include_str!("report.html")),
];
/// In every page that drft writes.
const MARK: &str = r#"<meta name="generator" content="drft">"#;
/// A curve is drawn with at most this many steps.
const CURVE_STEPS: usize = 1000;

pub fn check_destination(path: &Path) -> Result<()> {
    output::check_destination(path)?;
    let is_ours = || drft_data::read_text(path).is_ok_and(|text| text.is_empty() || text.contains(MARK));
    ensure!(!path.exists() || is_ours(), "{} exists, and is not a page that drft wrote", path.display());
    Ok(())
}

pub fn write(path: &Path, template: &str, data: serde_json::Value) -> Result<()> {
    let mut templates = Environment::new();
    templates.add_filter("fixed", |value: f64, digits: usize| format!("{value:.digits$}"));
    templates.add_filter("curve", |values: Vec<f32>| curve(&values));
    TEMPLATES.iter().try_for_each(|(name, source)| templates.add_template(name, source))?;
    let page = templates.get_template(template)?.render(Serde(&data))?;
    write_atomically(path, |out| out.write_all(page.as_bytes()))
        .with_context(|| path.display().to_string())?;
    output::note(format_args!("wrote {}", path.display()));
    Ok(())
}

/// Values from 0 to 1, as the points of an SVG polygon in a 100 by 100 box.
fn curve(values: &[f32]) -> String {
    let step = |part: &[f32]| 100.0 - 100.0 * part.iter().copied().fold(0.0, f32::max);
    let steps: Vec<_> = values.chunks(values.len().div_ceil(CURVE_STEPS).max(1)).map(step).collect();
    let x = |step: usize| 100.0 * step as f32 / steps.len() as f32;
    let points: String = steps
        .iter()
        .enumerate()
        .map(|(step, y)| format!("{:.2},{y:.1} {:.2},{y:.1} ", x(step), x(step + 1)))
        .collect();
    format!("0,100 {points}100,100")
}
