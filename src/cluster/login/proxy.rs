//! Chooses the proxy that Go's HTTP client would use for the apiserver.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::LoginError;

/// `own` is the kubeconfig's `proxy-url`, which no variable overrides.
pub(super) fn choose(
    server: &Uri,
    own: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, LoginError> {
    if let Some(url) = own {
        let proxy = Matcher::builder().all(url).build().intercept(server);
        return proxy.map(Some).ok_or(LoginError::Invalid("proxy-url"));
    }

    let in_either_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let (name, usual_port) = match server.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let url = in_either_case(name).unwrap_or_default();
    let no_proxy = in_either_case("NO_PROXY").unwrap_or_default();

    let exempt = exempt_hosts(&no_proxy, server.port_u16().unwrap_or(usual_port));
    if is_loopback(server) || exempt.contains(&"*") {
        return Ok(None);
    }
    let matcher = Matcher::builder().all(url).no(exempt.join(",")).build();
    Ok(matcher.intercept(server))
}

/// Go also reads `host:port` and `*.domain` in `NO_PROXY`, and the matcher does not.
fn exempt_hosts(no_proxy: &str, port: u16) -> Vec<&str> {
    let mut hosts = Vec::new();
    for entry in no_proxy.split(',').map(str::trim) {
        let entry = if entry.starts_with("*.") {
            &entry[1..]
        } else {
            entry
        };

        match entry.rsplit_once(':') {
            Some((host, own_port)) if host.ends_with(']') || !host.contains(':') => {
                if own_port.parse() == Ok(port) {
                    hosts.push(host.trim_matches(['[', ']']));
                }
            }
            _ => hosts.push(entry),
        }
    }
    hosts
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        let cases = [
            ("https://api.lab.test", "", true),
            ("https://api.lab.test", "other.test,", true),
            ("https://api.lab.test", "lab.test", false),
            ("https://api.lab.test", "*.lab.test", false),
            ("https://api.lab.test", "lab.test:443", false),
            ("https://api.lab.test", "lab.test:6443", true),
            ("https://192.0.2.1:6443", "192.0.2.1:6443", false),
            ("https://192.0.2.1", "192.0.2.0/24", false),
            ("https://192.0.2.1", "*", false),
            ("https://[2001:db8::1]:6443", "2001:db8::1", false),
            ("https://127.0.0.1:6443", "", false),
        ];
        for (server, no_proxy, is_proxied) in cases {
            let variable = |name: &str| match name {
                "https_proxy" => Some("proxy.lab.test:3128".to_owned()),
                "NO_PROXY" => Some(no_proxy.to_owned()),
                _ => None,
            };
            let proxy = choose(&server.parse().unwrap(), None, variable).unwrap();
            assert_eq!(proxy.is_some(), is_proxied, "{server} with {no_proxy}");
        }
    }
}
