//! Lists the tags of a public OCI repository, which Helm has no command for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::syntax::json::View;

const MAX_PAGES: usize = 200;

pub(crate) fn tags(reference: &str, is_plain_http: bool) -> Result<Vec<String>> {
    let (host, name) = reference
        .trim_start_matches("oci://")
        .split_once('/')
        .context("it names no repository")?;
    let origin = origin_of(host, is_plain_http);
    let agent = agent();
    tracing::debug!("listing the tags of {name}");

    let mut tags = Vec::new();
    let mut page = format!("/v2/{name}/tags/list?n=1000");
    let mut token = None;
    for _ in 0..MAX_PAGES {
        let mut request = agent.get(format!("{origin}{page}"));
        if let Some(token) = &token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let reply = request.call()?;
        if reply.status() == 401 && token.is_none() {
            token = Some(guest_token(&agent, header(&reply, "WWW-Authenticate"))?);
            continue;
        }

        let link = header(&reply, "Link").split(['<', '>']).nth(1);
        let next_page = link.map(|url| url.trim_start_matches(&origin).to_owned());
        tags.extend(body(reply)?["tags"].items().iter().filter_map(View::scalar));
        match next_page {
            Some(path) if path.starts_with('/') => page = path,
            Some(_) => bail!("the list of tags goes on at another host"),
            None => return Ok(tags),
        }
    }
    bail!("the list of tags does not end")
}

fn origin_of(host: &str, is_plain_http: bool) -> String {
    let scheme = if is_plain_http { "http" } else { "https" };

    // Every OCI client knows that this one name is not the registry's own.
    if host.strip_suffix(".io") == Some("docker") {
        format!("{scheme}://registry-1.{host}")
    } else {
        format!("{scheme}://{host}")
    }
}

fn agent() -> Agent {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
        .build();

    Agent::config_builder()
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(30)))
        .tls_config(tls)
        .build()
        .new_agent()
}

/// Most registries want a token even from a guest, and say in `challenge` where to get it.
fn guest_token(agent: &Agent, challenge: &str) -> Result<String> {
    let field = |name: &str| {
        let (_, rest) = challenge.split_once(&format!("{name}=\""))?;
        rest.split('"').next()
    };
    let realm = field("realm").context("it wants a login")?;
    let query = ["service", "scope"]
        .into_iter()
        .filter_map(|name| Some((name, field(name)?)));

    let answer = body(agent.get(realm).query_pairs(query).call()?)?;
    answer["token"]
        .scalar()
        .or(answer["access_token"].scalar())
        .context("it gave no token")
}

fn header<'r>(reply: &'r Response<Body>, name: &str) -> &'r str {
    reply
        .headers()
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

fn body(mut reply: Response<Body>) -> Result<Value> {
    if !reply.status().is_success() {
        bail!("it answers {}", reply.status());
    }
    Ok(serde_json::from_slice(&reply.body_mut().read_to_vec()?)?)
}
