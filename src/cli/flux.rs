//! `webhook-gate flux`.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Answer;
use super::options::GateFlags;
use crate::contract::patch::is_gate_patch;
use crate::flux::model::helm_release::HelmRelease;
use crate::flux::patch::{self as flux, Placement, comparable};
use crate::flux::walk::gate_fault;
use crate::k8s::manifest::{Manifest, Needs, Reading, View, refuse_sealed};
use crate::repo::tools::Tools;
use crate::settings::hosts::Controller;
use crate::settings::{NamespacedName, Settings};
use crate::syntax::stream::Source;
use crate::syntax::text;
use crate::system::files;
use crate::system::replace::{self, Edit};
use crate::targets::CRASHES_FLUX;
use crate::targets::{asks_for_log, existing};

const SERVICES: Needs = Needs {
    kinds: &["Service"],
    ..Needs::NOTHING
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  helm template op ./chart -n op -f values.yaml | webhook-gate flux --release op.yaml --write
  helm template op ./chart -n op -f values.yaml | webhook-gate flux --release op.yaml --check")]
pub(super) struct Arguments {
    /// The file that holds the HelmRelease
    #[arg(long, value_name = "FILE")]
    release: PathBuf,
    /// Which HelmRelease, where the file holds several
    #[arg(long, value_name = "[NS/]NAME", value_parser = NamespacedName::of_object)]
    name: Option<NamespacedName>,
    /// Change the files instead of printing them
    #[arg(long, conflicts_with = "check")]
    write: bool,
    /// Exit 1 with a diff if what is stored no longer fits the chart
    #[arg(long)]
    check: bool,
    /// The version of helm-controller [default: a gate that both kinds can run]
    #[arg(long, value_name = "VERSION", conflicts_with = "standalone")]
    helm_controller: Option<Controller>,
    /// Make a Flux Kustomization in this folder, given from the repository's root, instead of a patch
    #[arg(long, value_name = "FOLDER")]
    standalone: Option<PathBuf>,
    /// The Flux source that holds that folder
    #[arg(long, value_name = "NS/NAME", default_value = "flux-system/flux-system", value_parser = NamespacedName::of_object)]
    source: NamespacedName,
    /// The kind of that source
    #[arg(long, default_value = "GitRepository", value_parser = ["GitRepository", "OCIRepository", "Bucket"])]
    source_kind: String,
    #[command(flatten)]
    gate: GateFlags,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let settings = arguments.gate.settings()?;
    let file = files::read(&arguments.release)?;
    let releases = Manifest::load([&file], Reading::Objects, None)?;
    let release = flux::select(&releases, arguments.name.as_ref(), &file.name)?;
    let render = files::read_stdin()?;
    let answer = match &arguments.standalone {
        Some(folder) => standalone(arguments, folder, &render, release, &settings)?,
        None => patch(arguments, &render, release, &settings)?,
    };
    let chart = Manifest::load([&render], Reading::Only(&[existing::NEEDS, SERVICES]), None)?;
    // No patch mends these, since they come from the render itself.
    let crashing = chart
        .all()
        .iter()
        .find(|object| asks_for_log(&object.value));
    let faults = [
        crashing.map(|job| format!("the chart's own gate, {job}, {CRASHES_FLUX}: run `webhook-gate template` again")),
        flux::misnamed(&chart, release).map(|name| {
            format!("Flux names this release {name}, and the render was made under another name, so the gate would not apply")
        }),
    ];
    let faults = Vec::from_iter(faults.into_iter().flatten());
    files::tell_all(&faults);
    Ok(if faults.is_empty() {
        answer
    } else {
        (!arguments.check).into()
    })
}

/// Whether the stored patch finds its Service after the HelmRelease's own patches have run.
fn survives_other_patches(render: &Source, release: HelmRelease) -> Result<bool> {
    let mut patches = release.0.spec()["postRenderers"]
        .items()
        .iter()
        .flat_map(|renderer| renderer["kustomize"]["patches"].items());
    if patches.all(is_gate_patch) {
        return Ok(true);
    }

    let scratch = tempfile::tempdir()?;
    let fault = Tools::find(scratch.path(), Some(scratch.path()), true)
        .and_then(|tools| gate_fault(render, release.0.spec(), &tools))
        .context("cannot tell whether the gate survives the other postRenderers")?;
    if let Some(fault) = &fault {
        files::tell(&format!(
            "after the other postRenderers, the gate {fault}: use `webhook-gate fleet`"
        ));
    }
    Ok(fault.is_none())
}

fn patch(
    arguments: &Arguments,
    render: &Source,
    release: HelmRelease,
    settings: &Settings,
) -> Result<Answer> {
    let controller = arguments.helm_controller.or(settings.fleet.helm_controller);
    let patched = flux::patch(
        render,
        release,
        settings,
        controller.unwrap_or(Controller::Unknown),
    )?;
    files::tell_all(&patched.notes);
    if arguments.check {
        let (stored, fitting) = (
            comparable(patched.stored.as_ref()),
            comparable(patched.fitting.as_ref()),
        );
        let answer = report_drift(&[(arguments.release.clone(), stored, fitting)])?;
        if release.patched_in().iter().any(asks_for_log) {
            files::tell(&format!("the stored gate {CRASHES_FLUX}"));
        }
        return Ok((answer == Answer::Yes && survives_other_patches(render, release)?).into());
    }
    match (&patched.stored, &patched.fitting) {
        (Some(_), None) => bail!(
            "the chart has nothing to gate any more: check the render, then delete the gate's entry from spec.postRenderers"
        ),
        (None, None) => files::tell("the chart has nothing to gate"),
        _ => {}
    }
    let source = release.0.document.source;
    if patched.text != source.text {
        refuse_sealed(source)?;
    }
    if !arguments.write {
        files::print(&[&patched.text])?;
    } else if patched.text != source.text {
        replace::apply(&[Edit {
            path: arguments.release.clone(),
            before: Some(source.text.as_bytes()),
            after: Some(&patched.text),
        }])?;
    }
    Ok(Answer::Yes)
}

fn standalone(
    arguments: &Arguments,
    folder: &Path,
    render: &Source,
    release: HelmRelease,
    settings: &Settings,
) -> Result<Answer> {
    let parts = folder
        .components()
        .filter(|part| *part != Component::CurDir);
    let parts: Option<Vec<_>> = parts
        .map(|part| {
            if let Component::Normal(name) = part {
                name.to_str()
            } else {
                None
            }
        })
        .collect();
    let from_root = parts
        .filter(|parts| !parts.is_empty())
        .context("--standalone takes a folder of its own, given from the repository's root")?
        .join("/");
    let placement = Placement {
        folder: &from_root,
        source_kind: &arguments.source_kind,
        source: &arguments.source,
    };
    let wanted = flux::standalone(render, release, settings, &placement)?;
    files::tell_all(&wanted.notes);
    let (mut all, mut on_disk) = (Vec::new(), Vec::new());
    for (name, text) in wanted.files {
        let bytes = replace::read_if_present(&folder.join(name))?;
        let stored =
            String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()).replace("\r\n", "\n");
        all.push((folder.join(name), stored, text));
        on_disk.push(bytes);
    }
    if arguments.check {
        return report_drift(&all);
    }
    if !arguments.write {
        files::print(&[&all
            .iter()
            .map(|(path, _, text)| text.replacen("---", &format!("--- # {}", path.display()), 1))
            .collect::<String>()])?;
        return Ok(Answer::Yes);
    }
    if let Some((path, ..)) = all
        .iter()
        .find(|(_, stored, _)| !stored.is_empty() && !stored.starts_with(flux::STANDALONE_HEADER))
    {
        bail!(
            "{} was not written by webhook-gate, so it is left alone: choose an empty folder",
            path.display()
        );
    }
    let edits = all
        .iter()
        .zip(&on_disk)
        .map(|((path, _, text), bytes)| Edit {
            path: path.clone(),
            before: bytes.as_deref(),
            after: Some(text),
        });
    replace::with_folders(&edits.collect::<Vec<_>>())?;
    Ok(Answer::Yes)
}

/// Takes each file's path, what it holds and what it should.
fn report_drift(all: &[(PathBuf, String, String)]) -> Result<Answer> {
    let drifted: Vec<_> = all
        .iter()
        .filter(|(_, stored, fitting)| stored != fitting)
        .collect();
    for (path, stored, fitting) in &drifted {
        let diff = similar::TextDiff::from_lines(stored, fitting)
            .unified_diff()
            .header(&path.display().to_string(), "for this chart")
            .to_string();
        files::print(&[&text::printable(&diff)])?;
    }
    if !drifted.is_empty() {
        files::tell("the stored gate does not fit the chart: run the same command with --write");
    }
    Ok(drifted.is_empty().into())
}
