//! Renders a chart that is on disk, and leads places in its render back to its templates.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::report::Entry;
use crate::syntax::stream::Source;
use crate::system::programs::Program;

pub(crate) const SCHEMA_FILE: &str = "values.schema.json";

/// A chart's schema can name any URL or file, which Helm would then read. Helm has had this flag since 3.16.
pub(crate) const WITHOUT_SCHEMA: &str = "--skip-schema-validation";

pub(crate) fn is_archive(name: &str) -> bool {
    name.ends_with(".tgz") || name.ends_with(".tar.gz")
}

pub(crate) fn is_chart(path: &Path) -> bool {
    path.join("Chart.yaml").is_file() || is_archive(&path.to_string_lossy())
}

/// Runs `helm template` with `flags`, and with the chart's CRDs.
pub(crate) fn render(
    helm: &Program,
    chart: &Path,
    release_name: &str,
    flags: Vec<String>,
    stdin: Option<&str>,
) -> Result<Source> {
    // Helm would take a path that does not exist for the name of a chart in a repository.
    let place = chart
        .canonicalize()
        .with_context(|| format!("cannot read {}", chart.display()))?;

    let mut arguments = vec!["template".to_owned(), "--include-crds".to_owned()];
    arguments.extend(flags);
    if may_have_schema(&place) {
        arguments.push(WITHOUT_SCHEMA.to_owned());
    }
    arguments.extend(["--", release_name, &place.to_string_lossy()].map(str::to_owned));

    let rendered = helm
        .run_on(stdin, arguments)
        .with_context(|| format!("cannot render {}", chart.display()))?;
    Ok(Source::new(render_name(chart), rendered)?)
}

fn may_have_schema(chart: &Path) -> bool {
    let mut entries = walkdir::WalkDir::new(chart)
        .follow_links(true)
        .into_iter()
        .flatten();
    chart.is_file()
        || entries.any(|entry| {
            entry.file_name() == SCHEMA_FILE || is_archive(&entry.file_name().to_string_lossy())
        })
}

fn render_name(chart: &Path) -> String {
    format!("the render of {}", chart.display())
}

/// Nobody sees the render, so each place moves to its template. Where that is packed, the place is the chart itself.
pub(crate) fn point_at_templates(entries: &mut [Entry], chart: &Path, renders: &[&Source]) {
    let Some(render) = renders
        .iter()
        .find(|render| render.name == render_name(chart))
    else {
        return;
    };

    // Helm names a file of `crds/` only once, above all of its documents.
    let templates_by_line: BTreeMap<usize, &str> = (1..)
        .zip(render.text.lines())
        .filter_map(|(number, line)| Some((number, line.strip_prefix("# Source: ")?)))
        .collect();

    let places = entries
        .iter_mut()
        .flat_map(|entry| std::iter::once(&mut entry.location).chain(&mut entry.related));
    for place in places.filter(|place| place.file == render.name) {
        if place.template.is_none() {
            let above = templates_by_line.range(..=place.line).next_back();
            place.template = above.map(|(_, template)| (*template).to_owned());
        }

        let (file, text) = template_on_disk(chart, place.template.as_deref());
        place.move_to(file.display().to_string(), &text);
    }
}

/// Helm's name for a template starts with the chart's name, which need not be that of its folder.
fn template_on_disk(chart: &Path, template: Option<&str>) -> (PathBuf, String) {
    if let Some((_, inner)) = template.and_then(|name| name.split_once('/'))
        && !inner.contains("..")
        && !Path::new(inner).has_root()
        && let Ok(text) = std::fs::read_to_string(chart.join(inner))
    {
        return (chart.join(inner), text);
    }

    let whole = if chart.is_dir() {
        chart.join("Chart.yaml")
    } else {
        chart.to_owned()
    };
    (whole, String::new())
}
