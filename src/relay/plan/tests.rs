use http::Method;

use super::order::{Sorting, is_in_order, reordered};
use super::*;
use crate::k8s::manifest::Reading;
use crate::settings::Settings;
use crate::syntax::stream::Source;
use crate::targets::detect;

const OPERATOR: &str = include_str!("../../../fixtures/operator.yaml");
const WIDGET: &str = "---\napiVersion: widgets.example/v1\nkind: Widget\nmetadata:\n  name: w\n";

fn with<T>(text: &str, look: impl Fn(&Source, &Manifest<'_>, &Detection<'_>) -> T) -> T {
    let source = Source::new("test", text.into()).unwrap();
    let manifest = Manifest::load([&source], Reading::Objects, Some("widgets")).unwrap();
    let detection = detect(&manifest, &Settings::default().targets).unwrap();
    look(&source, &manifest, &detection)
}

fn is_held(text: &str, path: &str) -> bool {
    let route = Route::read(&Method::PATCH, path, b"").unwrap();
    with(text, |_, manifest, detection| {
        !Plan::new(manifest, detection).awaited_by(&route).is_empty()
    })
}

#[test]
fn a_write_waits_only_for_what_has_come_before_it() {
    let path = "/apis/widgets.example/v1/namespaces/widgets/widgets/w";
    let hook = |event| format!("{OPERATOR}{WIDGET}  annotations: {{helm.sh/hook: {event}}}\n");
    let no_ca_writer = OPERATOR.replace("cert-manager.io/inject-ca-from", "other") + WIDGET;

    assert!(is_held(&format!("{OPERATOR}{WIDGET}"), path));
    assert!(is_held(&hook("post-install"), path));
    assert!(!is_held(&hook("pre-install"), path));
    assert!(!is_held(&format!("{WIDGET}---\n{OPERATOR}"), path));
    assert!(!is_held(&no_ca_writer, path));
}

#[test]
fn what_makes_a_webhooks_secret_does_not_wait_for_that_webhook() {
    let guards_all = OPERATOR
        .replace("[widgets.example]", "['*']")
        .replace("[widgets]", "['*']");
    let path = "/apis/cert-manager.io/v1/namespaces/widgets/certificates/widget-webhook";
    assert!(!is_held(&guards_all, path));
}

#[test]
fn a_request_finds_only_the_object_of_its_own_kind_and_namespace() {
    let text = "{apiVersion: v1, kind: Service, metadata: {name: a}}";
    let is_found = |path| {
        let route = Route::read(&Method::DELETE, path, b"").unwrap();
        with(text, |_, manifest, _| {
            Contents::new(manifest).find(&route).is_some()
        })
    };

    assert!(is_found("/api/v1/namespaces/widgets/services/a"));
    assert!(!is_found("/api/v1/namespaces/widgets/serviceaccounts/a"));
    assert!(!is_found("/api/v1/namespaces/other/services/a"));
}

/// The last three kinds after reordering, each with the length of its path inside a List.
fn last_kinds(text: &str, sorting: Sorting) -> Option<String> {
    let changed = with(text, |source, manifest, detection| {
        reordered(source, manifest, detection, sorting)
    })?;
    assert!(sorting == Sorting::KeepsOrder || !changed.contains("b.yaml"));

    let kinds: Vec<_> = with(&changed, |_, manifest, detection| {
        assert!(is_in_order(manifest, detection));
        let describe = |object: &Object<'_>| format!("{}{}", object.kind(), object.path.len());
        manifest.objects().map(describe).collect()
    });
    Some(kinds[kinds.len() - 3..].join(" "))
}

#[test]
fn a_chain_is_put_in_order_and_wrapped_only_where_a_sort_by_kind_would_break_it() {
    let issuer = OPERATOR
        .replace("widgets.example", "cert-manager.io")
        .replace("widget-", "issuer-")
        .replace("      volumes:", "      other:");
    let apple = WIDGET.replace("Widget", "Apple")
        + "  annotations:\n    postrenderer.helm.sh/postrender-filename: 'a/templates/b.yaml'\n";
    let chain = format!("{apple}---\n{OPERATOR}---\n{issuer}");

    let kept = last_kinds(&chain, Sorting::KeepsOrder);
    assert_eq!(kept.unwrap(), "Certificate0 Certificate0 Apple0");
    let sorted = last_kinds(&chain, Sorting::ByKind);
    assert_eq!(sorted.unwrap(), "Certificate2 Certificate2 Apple2");
}

#[test]
fn a_stream_that_is_in_order_is_left_alone() {
    let (first, last) = (
        format!("{WIDGET}---\n{OPERATOR}"),
        format!("{OPERATOR}{WIDGET}"),
    );

    assert_eq!(last_kinds(&first, Sorting::ByKind), None);
    assert_eq!(last_kinds(&last, Sorting::KeepsOrder), None);
    assert_eq!(last_kinds(OPERATOR, Sorting::KeepsOrder), None);
}
