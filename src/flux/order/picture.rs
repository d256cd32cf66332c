//! The fleet as a Mermaid flowchart.

use super::analysis::Analysis;
use super::plan::{Gap, Pair};

impl Analysis<'_> {
    /// An arrow runs from a unit to one that it waits for, and dotted arrows are faults. A line that ends in a
    /// dot runs from a Kustomization to a unit that it applies.
    pub(crate) fn mermaid(&self) -> String {
        let lines = [self.boxes(), self.written_waits(), self.faults()].concat();
        let indented: String = lines.iter().flat_map(|line| ["  ", line, "\n"]).collect();
        format!("flowchart LR\n{indented}")
    }

    fn boxes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (place, unit) in self.units.iter().enumerate() {
            let remark = if unit.render.is_none() && self.is_subject(place) {
                " (not analysed)"
            } else {
                ""
            };
            let label = format!("[\"{}{remark}\"]", escaped(&unit.id.to_string()));
            lines.push(if unit.id.is_release() {
                format!("r{place}{label}")
            } else {
                format!("r{place}({label})")
            });
        }
        lines
    }

    fn written_waits(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (child, unit) in self.units.iter().enumerate() {
            if let Some(parent) = unit
                .parent
                .filter(|&parent| !self.units[parent].id.is_release())
            {
                lines.push(format!("r{parent} --o r{child}"));
            }
        }

        for reference in &self.references {
            if let Some(target) = reference.to {
                let label = if reference.is_health_check() {
                    "|\"checks\"|"
                } else {
                    ""
                };
                lines.push(format!("r{} -->{label} r{target}", reference.from()));
            }
        }
        lines
    }

    fn faults(&self) -> Vec<String> {
        let dotted = |pair: Pair, label: &str| {
            format!("r{} -.->|\"{label}\"| r{}", pair.consumer, pair.provider)
        };

        let mut lines = Vec::new();
        for (&pair, gap) in &self.plan.gaps {
            match gap {
                Gap::Proposed(remedy) => {
                    lines.extend(remedy.edge.map(|edge| dotted(edge, "missing")));
                    lines.extend(
                        remedy
                            .check
                            .map(|check| dotted(check, "missing health check")),
                    );
                }
                Gap::WouldCycle(_) => lines.push(dotted(pair, "missing, would close a cycle")),
                Gap::Stuck(_) | Gap::NoPlace => {
                    lines.push(dotted(pair, "missing, cannot be added"))
                }
                Gap::Slight => lines.push(dotted(pair, "may be missing")),
                Gap::Covered => {}
            }
        }

        for (number, reference) in self.dangling().enumerate() {
            let (from, target) = (reference.from(), escaped(&reference.target.to_string()));
            lines.push(format!(
                "r{from} -.->|\"dangling\"| d{from}_{number}[\"{target}\"]"
            ));
        }
        lines
    }
}

fn escaped(label: &str) -> String {
    let mut text = String::new();
    for character in label.chars() {
        if character.is_ascii_alphanumeric() || "-./".contains(character) {
            text.push(character);
        } else {
            text += &format!("#{};", u32::from(character));
        }
    }
    text
}
