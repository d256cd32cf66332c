//! The fleet as a Mermaid flowchart.

use super::Analysis;
use super::mend::Gap;

impl Analysis<'_> {
    /// An arrow runs from a unit to one that it waits for, and dotted arrows are faults. A line that ends in a
    /// dot runs from a Kustomization to a unit that it applies.
    pub(crate) fn mermaid(&self) -> String {
        let mut lines = vec!["flowchart LR".to_owned()];
        for (index, unit) in self.units.iter().enumerate() {
            let remark = if unit.render.is_none() && self.is_subject(index) {
                " (not analysed)"
            } else {
                ""
            };
            let label = format!("[\"{}{remark}\"]", escaped(&unit.id.to_string()));
            lines.push(if unit.id.is_release() {
                format!("  r{index}{label}")
            } else {
                format!("  r{index}({label})")
            });
        }
        let children = self
            .units
            .iter()
            .enumerate()
            .filter_map(|(child, unit)| Some((unit.parent?, child)));
        let applied = children.filter(|(parent, _)| !self.units[*parent].id.is_release());
        lines.extend(applied.map(|(parent, child)| format!("  r{parent} --o r{child}")));
        for (reference, to) in self.references.iter().filter_map(|it| Some((it, it.to?))) {
            let label = if reference.is_health_check {
                "|\"checks\"|"
            } else {
                ""
            };
            lines.push(format!("  r{} -->{label} r{to}", reference.from));
        }
        for (&pair, gap) in &self.mends.gaps {
            let arrows = match gap {
                Gap::Proposed(mend) => {
                    [(mend.edge, "missing"), (mend.check, "missing health check")].to_vec()
                }
                Gap::WouldCycle(_) => vec![(Some(pair), "missing, would close a cycle")],
                Gap::Stuck(_) | Gap::NoPlace => vec![(Some(pair), "missing, cannot be added")],
                Gap::Slight => vec![(Some(pair), "may be missing")],
                Gap::Covered => continue,
            };
            for ((from, to), label) in arrows
                .into_iter()
                .filter_map(|(pair, label)| Some((pair?, label)))
            {
                lines.push(format!("  r{from} -.->|\"{label}\"| r{to}"));
            }
        }
        for (number, reference) in self.dangling().enumerate() {
            let (from, target) = (reference.from, escaped(&reference.target.to_string()));
            lines.push(format!(
                "  r{from} -.->|\"dangling\"| d{from}_{number}[\"{target}\"]"
            ));
        }
        lines.join("\n") + "\n"
    }
}

fn escaped(label: &str) -> String {
    label
        .chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || "-./".contains(c) {
                c.to_string()
            } else {
                format!("#{};", u32::from(c))
            }
        })
        .collect()
}
