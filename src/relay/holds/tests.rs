use http::Method;

use super::*;
use crate::k8s::manifest::Reading;
use crate::relay::order::reordered;
use crate::settings::Settings;
use crate::syntax::stream::Source;
use crate::targets::detect;

const OPERATOR: &str = include_str!("../../../fixtures/operator.yaml");
const WIDGET: &str = "---\napiVersion: widgets.example/v1\nkind: Widget\nmetadata:\n  name: w\n";

fn with<T>(text: &str, look: impl Fn(&Source, &Manifest, &Detection) -> T) -> T {
    let source = Source {
        name: String::new(),
        text: text.to_owned(),
    };
    let manifest = Manifest::load([&source], Reading::Objects, Some("widgets")).unwrap();
    look(
        &source,
        &manifest,
        &detect(&manifest, &Settings::default().targets).unwrap(),
    )
}

fn is_held(text: &str, path: &str) -> bool {
    let route = Route::read(&Method::PATCH, path, b"").unwrap();
    with(text, |_, manifest, found| {
        !Holds::new(manifest, found, &ProbeSettings::default())
            .awaited_by(&route)
            .is_empty()
    })
}

#[test]
fn a_write_waits_only_for_what_has_come_before_it() {
    let hook =
        |event: &str| format!("{OPERATOR}{WIDGET}  annotations: {{helm.sh/hook: {event}}}\n");
    let no_writer = OPERATOR.replace("cert-manager.io/inject-ca-from", "other") + WIDGET;
    let streams = [
        OPERATOR.to_owned() + WIDGET,
        hook("post-install"),
        hook("pre-install"),
        format!("{WIDGET}---\n{OPERATOR}"),
        no_writer,
    ];
    let held = streams.map(|text| {
        is_held(
            &text,
            "/apis/widgets.example/v1/namespaces/widgets/widgets/w",
        )
    });
    assert_eq!(held, [true, true, false, false, false]);
    let everything = OPERATOR
        .replace("[widgets.example]", "['*']")
        .replace("[widgets]", "['*']");
    assert!(!is_held(
        &everything,
        "/apis/cert-manager.io/v1/namespaces/widgets/certificates/widget-webhook"
    ));
}

#[test]
fn a_chain_is_put_in_order_and_wrapped_only_where_a_sort_by_kind_would_break_it() {
    let issuer = OPERATOR
        .replace("widgets.example", "cert-manager.io")
        .replace("widget-", "issuer-")
        .replace("      volumes:", "      other:");
    let apple = WIDGET.replace("Widget", "Apple")
        + "  annotations:\n    postrenderer.helm.sh/postrender-filename: 'a/templates/b.yaml'\n";
    let custom_kinds = |text: &str, keeps_order| {
        let changed = with(text, |source, manifest, found| {
            reordered(source, manifest, found, keeps_order)
        })?;
        let kinds = with(&changed, |_, all, _| {
            all.objects()
                .map(|it| (it.kind().to_owned(), it.path.len()))
                .collect::<Vec<_>>()
        });
        assert!(keeps_order || !changed.contains("b.yaml"));
        Some(
            kinds[kinds.len() - 3..]
                .iter()
                .map(|(kind, depth)| format!("{kind}{depth}"))
                .collect::<Vec<_>>()
                .join(" "),
        )
    };
    let chain = format!("{apple}---\n{OPERATOR}---\n{issuer}");
    assert_eq!(
        custom_kinds(&chain, true).unwrap(),
        "Certificate0 Certificate0 Apple0"
    );
    assert_eq!(
        custom_kinds(&chain, false).unwrap(),
        "Certificate2 Certificate2 Apple2"
    );
    assert_eq!(
        custom_kinds(&format!("{WIDGET}---\n{OPERATOR}"), false),
        None
    );
    assert_eq!(custom_kinds(OPERATOR, true), None);
}
