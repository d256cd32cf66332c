//! Lists and resolves the tags of a public OCI repository, which Helm has no command for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::syntax::json::View;
use crate::syntax::url::url_segment;

const MAX_PAGES: usize = 200;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/json";

/// One repository of a registry, as a guest sees it.
pub(super) struct Registry {
    agent: Agent,
    origin: String,
    name: String,
    token: Option<String>,
}

impl Registry {
    /// `url` is `oci://HOST/NAME`.
    pub(super) fn new(url: &str, is_plain_http: bool) -> Result<Self> {
        let (host, name) = url
            .trim_start_matches("oci://")
            .split_once('/')
            .context("it names no repository")?;
        Ok(Self {
            agent: agent(),
            origin: origin_of(host, is_plain_http),
            name: name.to_owned(),
            token: None,
        })
    }

    pub(super) fn tags(&mut self) -> Result<Vec<String>> {
        let mut tags = Vec::new();
        let mut page = format!("/v2/{}/tags/list?n=1000", self.name);
        for _ in 0..MAX_PAGES {
            let reply = self.get(&page)?;
            let link = header(&reply, "Link").split(['<', '>']).nth(1);
            let next_page = link.map(|url| url.trim_start_matches(&self.origin).to_owned());
            tags.extend(body(reply)?["tags"].items().iter().filter_map(View::scalar));

            match next_page {
                Some(path) if path.starts_with('/') => page = path,
                Some(_) => bail!("the list of tags goes on at another host"),
                None => return Ok(tags),
            }
        }
        bail!("the list of tags does not end")
    }

    /// The digest that a tag stands for today.
    pub(super) fn digest_of(&mut self, tag: &str) -> Result<String> {
        let reply = self.get(&format!("/v2/{}/manifests/{}", self.name, url_segment(tag)))?;
        match header(&reply, "Docker-Content-Digest") {
            "" => bail!("the registry answers {}, with no digest", reply.status()),
            digest => Ok(digest.to_owned()),
        }
    }

    fn get(&mut self, path: &str) -> Result<Response<Body>> {
        tracing::debug!("asking a registry about {}", self.name);
        let mut request = self
            .agent
            .get(format!("{}{path}", self.origin))
            .header("Accept", MANIFEST_TYPES);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }

        let reply = request.call()?;
        if reply.status() == 401 && self.token.is_none() {
            self.token = Some(guest_token(
                &self.agent,
                header(&reply, "WWW-Authenticate"),
            )?);
            return self.get(path);
        }
        Ok(reply)
    }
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
