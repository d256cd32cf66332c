//! Searches for a path of signatures from a served certificate to a trusted one.

use x509_parser::prelude::X509Certificate;

use super::distrust::{Distrust, Flaw};
use super::{certificate, signature};

/// Go's own limit, which keeps a hostile chain from taking exponential time.
const MAX_SIGNATURE_CHECKS: usize = 100;

/// `served` is the server's own certificate, and then any intermediates.
pub(super) fn verify(
    served: &[X509Certificate],
    roots: &[X509Certificate],
    now: i64,
) -> Result<(), Distrust> {
    let (leaf, intermediates) = served.split_first().ok_or(Distrust::Unreadable)?;
    if !certificate::allows_server_use(leaf) {
        return Err(Distrust::WrongUsage);
    }

    let mut search = Search {
        intermediates,
        roots,
        leaf_names: certificate::dns_names(leaf),
        now,
        signature_checks: 0,
        refusal: None,
    };
    // A certificate that is itself in the bundle needs no signer, and need not be a CA.
    if certificate::flaw(leaf).is_none() && (is_among(leaf, roots) || search.reaches_root(leaf, 0))
    {
        return Ok(());
    }

    let refusal = search.refusal.or_else(|| first_flaw(served, roots));
    Err(refusal.unwrap_or_else(|| Distrust::UnknownAuthority {
        issuer: format!("\"{}\"", leaf.issuer()),
    }))
}

struct Search<'a> {
    intermediates: &'a [X509Certificate<'a>],
    roots: &'a [X509Certificate<'a>],
    leaf_names: Vec<String>,
    now: i64,
    signature_checks: usize,
    /// Why the latest signer that otherwise fitted was refused, such as its having expired.
    refusal: Option<Distrust>,
}

impl Search<'_> {
    /// `depth` is the number of intermediates on the path so far.
    fn reaches_root(&mut self, child: &X509Certificate, depth: u32) -> bool {
        for root in self.roots {
            if self.accepts_signer(root, child, depth) {
                return true;
            }
        }

        for parent in self.intermediates {
            if parent.is_ca()
                && parent.as_raw() != child.as_raw()
                && self.accepts_signer(parent, child, depth)
                && self.reaches_root(parent, depth + 1)
            {
                return true;
            }
        }
        false
    }

    fn accepts_signer(
        &mut self,
        parent: &X509Certificate,
        child: &X509Certificate,
        depth: u32,
    ) -> bool {
        let is_candidate = is_named_as_issuer(parent, child)
            && certificate::flaw(parent).is_none()
            && certificate::may_sign(parent, depth)
            && certificate::permits_names(parent, &self.leaf_names);
        if !is_candidate {
            return false;
        }

        self.signature_checks += 1;
        if self.signature_checks > MAX_SIGNATURE_CHECKS || !certificate::allows_server_use(parent) {
            return false;
        }

        let outcome = match signature::is_signed_by(child, parent) {
            Ok(true) => certificate::check_dates(parent, self.now),
            Ok(false) => return false,
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = outcome {
            self.refusal = Some(refusal);
            return false;
        }
        true
    }
}

/// A flaw in the served chain or in a root that it names. No other caBundle would mend the former,
/// so a flaw tells the user more than "unknown authority" does.
fn first_flaw(served: &[X509Certificate], roots: &[X509Certificate]) -> Option<Distrust> {
    let flawed = |culprit: &X509Certificate, flaw| Distrust::Flawed {
        subject: certificate::quoted_subject(culprit),
        flaw,
    };

    // Go never checks the signature on a root, so that one may be weak.
    for member in served {
        if signature::is_weak(member) && !is_among(member, roots) {
            return Some(flawed(member, Flaw::WeakSignature));
        }
    }

    let named_roots = roots
        .iter()
        .filter(|root| served.iter().any(|child| is_named_as_issuer(root, child)));
    for member in served.iter().chain(named_roots) {
        if let Some(flaw) = certificate::flaw(member) {
            return Some(flawed(member, flaw));
        }
    }
    None
}

fn is_named_as_issuer(parent: &X509Certificate, child: &X509Certificate) -> bool {
    parent.subject().as_raw() == child.issuer().as_raw()
}

fn is_among(wanted: &X509Certificate, roots: &[X509Certificate]) -> bool {
    roots.iter().any(|root| root.as_raw() == wanted.as_raw())
}
