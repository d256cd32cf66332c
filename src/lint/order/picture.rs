//! The fleet as a Mermaid flowchart.

use super::{Analysis, Gap, position};

impl Analysis<'_> {
    /// An arrow runs from a release to one that it waits for. Dotted arrows are faults.
    pub fn mermaid(&self) -> String {
        let mut lines = vec!["flowchart LR".to_owned()];
        for (index, release) in self.releases.iter().enumerate() {
            let remark = if release.render.is_none() { " (not analysed)" } else { "" };
            lines.push(format!("  r{index}[\"{}{remark}\"]", escaped(&release.to_string())));
        }
        lines.extend(self.written.iter().map(|(from, to)| format!("  r{from} --> r{to}")));
        for ((from, to), gap) in &self.gaps {
            let label = match gap {
                Gap::Proposed => "missing",
                Gap::WouldCycle(_) => "missing, would close a cycle",
                Gap::Doubtful => "may be missing",
                Gap::Covered => continue,
            };
            lines.push(format!("  r{from} -.->|\"{label}\"| r{to}"));
        }
        for (index, release) in self.releases.iter().enumerate() {
            for (number, id) in release.depends_on().filter(|key| position(&self.releases, key).is_none()).enumerate() {
                lines
                    .push(format!("  r{index} -.->|\"dangling\"| d{index}_{number}[\"{}\"]", escaped(&id.to_string())));
            }
        }
        lines.join("\n") + "\n"
    }
}

fn escaped(label: &str) -> String {
    label
        .chars()
        .map(
            |c| {
                if c.is_ascii_alphanumeric() || "-./".contains(c) {
                    c.to_string()
                } else {
                    format!("#{};", u32::from(c))
                }
            },
        )
        .collect()
}
