//! Searches for a path from a served certificate to a trusted one.

use x509_parser::prelude::{GeneralName, GeneralSubtree, X509Certificate, X509Version};

use super::{Distrust, check_dates, dns_names, signature};

/// Go's own limit, which keeps a hostile chain from taking exponential time.
const MAX_SIGNATURE_CHECKS: usize = 100;

pub(super) fn verify(
    leaf: &X509Certificate,
    intermediates: &[X509Certificate],
    roots: &[X509Certificate],
    now: i64,
) -> Result<(), Distrust> {
    if !allows_servers(leaf) {
        return Err(Distrust::WrongUsage);
    }
    let hint = Distrust::UnknownAuthority {
        issuer: format!("\"{}\"", leaf.issuer()),
    };
    if flaw(leaf).is_some() {
        return Err(hint);
    }
    // A certificate that is itself in the bundle needs no signer, and need not be a CA.
    if roots.iter().any(|root| root.as_raw() == leaf.as_raw()) {
        return Ok(());
    }
    let mut search = Search {
        intermediates,
        roots,
        names: dns_names(leaf),
        now,
        checks: 0,
        hint,
    };
    if search.reaches_root(leaf, 0) {
        Ok(())
    } else {
        Err(search.hint)
    }
}

struct Search<'a> {
    intermediates: &'a [X509Certificate<'a>],
    roots: &'a [X509Certificate<'a>],
    names: Vec<String>,
    now: i64,
    checks: usize,
    /// The most telling reason for a dead end so far.
    hint: Distrust,
}

impl Search<'_> {
    /// `below` counts the intermediates between the leaf and `child`'s signer.
    fn reaches_root(&mut self, child: &X509Certificate, below: u32) -> bool {
        let (roots, intermediates) = (self.roots, self.intermediates);
        let is_other_ca =
            |parent: &&X509Certificate| parent.is_ca() && parent.as_raw() != child.as_raw();
        roots.iter().any(|root| self.signs(root, child, below))
            || intermediates.iter().filter(is_other_ca).any(|parent| {
                self.signs(parent, child, below) && self.reaches_root(parent, below + 1)
            })
    }

    fn signs(&mut self, parent: &X509Certificate, child: &X509Certificate, below: u32) -> bool {
        if parent.subject().as_raw() != child.issuer().as_raw()
            || flaw(parent).is_some()
            || !may_sign(parent, below)
            || !permits(parent, &self.names)
        {
            return false;
        }
        self.checks += 1;
        let outcome = match self.checks <= MAX_SIGNATURE_CHECKS && allows_servers(parent) {
            true => signature::is_signed_by(child, parent),
            false => Ok(false),
        };
        let outcome = outcome.and_then(|signed| {
            if signed {
                check_dates(parent, self.now).map(|()| true)
            } else {
                Ok(false)
            }
        });
        outcome.unwrap_or_else(|reason| {
            self.hint = reason;
            false
        })
    }
}

/// What makes Go refuse a certificate, whoever has signed it.
pub(super) fn flaw(certificate: &X509Certificate) -> Option<&'static str> {
    // These are the last numbers of the extensions under 2.5.29 that Go reads.
    const KNOWN: [&str; 12] = [
        "14", "15", "17", "19", "30", "31", "32", "33", "35", "36", "37", "54",
    ];
    let is_known = |oid: String| {
        oid.strip_prefix("2.5.29.")
            .is_some_and(|last| KNOWN.contains(&last))
    };
    if certificate
        .raw_serial()
        .first()
        .is_some_and(|byte| byte & 0x80 != 0)
    {
        Some("has a negative serial number")
    } else if certificate
        .extensions()
        .iter()
        .any(|it| it.critical && !is_known(it.oid.to_id_string()))
    {
        Some("has a critical extension that Go does not know")
    } else {
        None
    }
}

fn may_sign(parent: &X509Certificate, below: u32) -> bool {
    let is_ca = match parent.basic_constraints().ok().flatten() {
        Some(constraints) => {
            constraints.value.ca
                && constraints
                    .value
                    .path_len_constraint
                    .is_none_or(|most| below <= most)
        }
        None => parent.version() != X509Version::V3,
    };
    is_ca
        && parent
            .key_usage()
            .ok()
            .flatten()
            .is_none_or(|usage| usage.value.flags == 0 || usage.value.key_cert_sign())
}

fn allows_servers(certificate: &X509Certificate) -> bool {
    certificate
        .extended_key_usage()
        .ok()
        .flatten()
        .is_none_or(|usage| usage.value.any || usage.value.server_auth)
}

/// A CA's name constraints bind every DNS name of the leaf, not only the dialled one.
fn permits(parent: &X509Certificate, names: &[String]) -> bool {
    let Ok(Some(constraints)) = parent.name_constraints() else {
        return true;
    };
    let domains = |subtrees: &Option<Vec<GeneralSubtree>>| -> Vec<String> {
        let bases = subtrees.iter().flatten().map(|subtree| &subtree.base);
        bases
            .filter_map(|base| {
                if let GeneralName::DNSName(domain) = base {
                    Some(domain.to_lowercase())
                } else {
                    None
                }
            })
            .collect()
    };
    let (permitted, excluded) = (
        domains(&constraints.value.permitted_subtrees),
        domains(&constraints.value.excluded_subtrees),
    );
    names.iter().map(|name| name.to_lowercase()).all(|name| {
        let is_within = |domain: &String| {
            domain.is_empty()
                || name == *domain
                || name.ends_with(&format!(".{}", domain.trim_start_matches('.')))
        };
        (permitted.is_empty() || permitted.iter().any(is_within)) && !excluded.iter().any(is_within)
    })
}
