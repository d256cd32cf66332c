//! `webhook-gate flux`.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Answer;
use super::options::GateFlags;
use crate::contract::patch::is_gate_patch;
use crate::flux::model::helm_release::HelmRelease;
use crate::flux::patch::{self as flux, GateStatus, Likeness, Patched, Placement, comparable};
use crate::flux::walk::gate_fault;
use crate::k8s::manifest::{Manifest, Needs, Reading, View, refuse_sealed};
use crate::repo::tools::Tools;
use crate::settings::hosts::Controller;
use crate::settings::{NamespacedName, Settings};
use crate::syntax::stream::Source;
use crate::syntax::text;
use crate::system::files;
use crate::system::replace::{self, Edit};
use crate::targets::{CRASHES_FLUX, asks_for_log, existing};

const SERVICES: Needs = Needs {
    kinds: &["Service"],
    ..Needs::NOTHING
};

const DOES_NOT_FIT: &str =
    "the stored gate does not fit the chart: run the same command with --write";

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

    let faults = faults_of_render(&render, release)?;
    files::tell_all(&faults);
    if arguments.check && !faults.is_empty() {
        return Ok(false.into());
    }
    Ok(answer)
}

/// No patch mends these, since they come from the render itself.
fn faults_of_render(render: &Source, release: HelmRelease) -> Result<Vec<String>> {
    let chart = Manifest::load([render], Reading::Only(&[existing::NEEDS, SERVICES]), None)?;

    let mut faults = Vec::new();
    if let Some(job) = chart
        .all()
        .iter()
        .find(|object| asks_for_log(&object.value))
    {
        faults.push(format!(
            "the chart's own gate, {job}, {CRASHES_FLUX}: run `webhook-gate template` again"
        ));
    }
    if let Some(name) = flux::misnamed(&chart, release) {
        faults.push(format!(
            "Flux names this release {name}, and the render was made under another name, so the gate would not apply"
        ));
    }
    Ok(faults)
}

/// Prints, writes or checks the gate as a patch in the HelmRelease.
fn patch(
    arguments: &Arguments,
    render: &Source,
    release: HelmRelease,
    settings: &Settings,
) -> Result<Answer> {
    let controller = arguments
        .helm_controller
        .or(settings.fleet.helm_controller)
        .unwrap_or(Controller::Unknown);
    let patched = flux::patch(render, release, settings, controller)?;
    files::tell_all(&patched.notes);
    if arguments.check {
        return check_patch(&arguments.release, &patched, render, release);
    }

    match (&patched.stored, &patched.fitting) {
        (Some(_), None) => bail!(
            "the chart has nothing to gate any more: check the render, then delete the gate's entry from spec.postRenderers"
        ),
        (None, None) => files::tell("the chart has nothing to gate"),
        _ => {}
    }

    let source = release.0.document.source;
    let is_changed = patched.text != source.text;
    if is_changed {
        refuse_sealed(source)?;
    }

    if !arguments.write {
        files::print(&[&patched.text])?;
    } else if is_changed {
        replace::apply(&[Edit {
            path: arguments.release.clone(),
            before: Some(source.text.as_bytes()),
            after: Some(&patched.text),
        }])?;
    }
    Ok(Answer::Yes)
}

fn check_patch(
    file: &Path,
    patched: &Patched,
    render: &Source,
    release: HelmRelease,
) -> Result<Answer> {
    let (stored, fitting) = (patched.stored.as_ref(), patched.fitting.as_ref());
    let chart = Manifest::load([render], Reading::WithHeaders(&[]), None)?;
    let status = GateStatus::of_patch(stored, fitting, &chart, Likeness::SameObjects);

    if status != GateStatus::Fits {
        print_diff(file, &comparable(stored), &comparable(fitting))?;
        files::tell(DOES_NOT_FIT);
        if let GateStatus::Faulty(fault) = status {
            files::tell(&format!("the stored gate {fault}"));
        }
        return Ok(false.into());
    }

    let fault = fault_after_other_patches(render, release)?;
    if let Some(fault) = &fault {
        files::tell(&format!(
            "after the other postRenderers, the gate {fault}: use `webhook-gate fleet`"
        ));
    }
    Ok(fault.is_none().into())
}

/// Says why the stored patch adds no gate once the HelmRelease's own patches have run.
fn fault_after_other_patches(render: &Source, release: HelmRelease) -> Result<Option<String>> {
    let spec = release.0.spec();
    let mut patches = spec["postRenderers"]
        .items()
        .iter()
        .flat_map(|renderer| renderer["kustomize"]["patches"].items());
    if patches.all(is_gate_patch) {
        return Ok(None);
    }

    let scratch = tempfile::tempdir()?;
    let is_offline = true;
    Tools::find(scratch.path(), Some(scratch.path()), is_offline)
        .and_then(|tools| gate_fault(render, spec, &tools))
        .context("cannot tell whether the gate survives the other postRenderers")
}

/// One file of a gate that is a Kustomization of its own.
struct GateFile {
    path: PathBuf,
    on_disk: Option<Vec<u8>>,
    wanted: String,
}

impl GateFile {
    /// Git may have checked the file out with other line ends.
    fn stored(&self) -> String {
        String::from_utf8_lossy(self.on_disk.as_deref().unwrap_or_default()).replace("\r\n", "\n")
    }

    fn is_the_users(&self) -> bool {
        let stored = self.stored();
        !stored.is_empty() && !stored.starts_with(flux::STANDALONE_HEADER)
    }
}

/// Prints, writes or checks the gate as a Kustomization of its own.
fn standalone(
    arguments: &Arguments,
    folder: &Path,
    render: &Source,
    release: HelmRelease,
    settings: &Settings,
) -> Result<Answer> {
    let from_root = path_in_repository(folder)
        .context("--standalone takes a folder of its own, given from the repository's root")?;
    let placement = Placement {
        folder: &from_root,
        source_kind: &arguments.source_kind,
        source: &arguments.source,
    };
    let gate = flux::standalone(render, release, settings, &placement)?;
    files::tell_all(&gate.notes);

    let mut gate_files = Vec::new();
    for (name, wanted) in gate.files {
        let path = folder.join(name);
        gate_files.push(GateFile {
            on_disk: replace::read_if_present(&path)?,
            path,
            wanted,
        });
    }

    if arguments.check {
        return check_files(&gate_files);
    }
    if arguments.write {
        write_files(&gate_files)?;
    } else {
        print_files(&gate_files)?;
    }
    Ok(Answer::Yes)
}

/// Returns `None` for the root itself, and for a path that does not lead down from it.
fn path_in_repository(folder: &Path) -> Option<String> {
    let mut names = Vec::new();
    for part in folder.components() {
        match part {
            Component::Normal(name) => names.push(name.to_str()?),
            Component::CurDir => {}
            _ => return None,
        }
    }
    (!names.is_empty()).then(|| names.join("/"))
}

fn check_files(gate_files: &[GateFile]) -> Result<Answer> {
    let mut fits = true;
    for file in gate_files {
        let stored = file.stored();
        if stored != file.wanted {
            print_diff(&file.path, &stored, &file.wanted)?;
            fits = false;
        }
    }

    if !fits {
        files::tell(DOES_NOT_FIT);
    }
    Ok(fits.into())
}

fn print_files(gate_files: &[GateFile]) -> Result<()> {
    let mut stream = String::new();
    for file in gate_files {
        let named_start = format!("--- # {}", file.path.display());
        stream += &file.wanted.replacen("---", &named_start, 1);
    }
    files::print(&[&stream])
}

fn write_files(gate_files: &[GateFile]) -> Result<()> {
    if let Some(file) = gate_files.iter().find(|file| file.is_the_users()) {
        bail!(
            "{} was not written by webhook-gate, so it is left alone: choose an empty folder",
            file.path.display()
        );
    }

    let edits = gate_files.iter().map(|file| Edit {
        path: file.path.clone(),
        before: file.on_disk.as_deref(),
        after: Some(&file.wanted),
    });
    replace::with_folders(&edits.collect::<Vec<_>>())
}

fn print_diff(file: &Path, stored: &str, fitting: &str) -> Result<()> {
    let diff = similar::TextDiff::from_lines(stored, fitting)
        .unified_diff()
        .header(&file.display().to_string(), "for this chart")
        .to_string();
    files::print(&[&text::printable(&diff)])
}
