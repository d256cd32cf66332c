//! Keeps the user's Git logins from hosts that only the checked repository names.
//!
//! A pull request can name any host in a source or a remote base. An askpass program, a shell helper or an extra
//! header would hand that host the token of a CI job. So each login that names no host is bound to the host from which
//! the checkout was cloned. Logins that do name a host stay as they are.

/// These credential helpers keep one login for each host.
const STORES: [&str; 8] = [
    "store",
    "cache",
    "osxkeychain",
    "libsecret",
    "gnome-keyring",
    "wincred",
    "manager",
    "manager-core",
];

/// A credential helper that asks the user's askpass program, with Git's own prompts.
const ASKPASS_HELPER: &str = r#"!f() { test "$1" = get || return 0; for field in username:Username password:Password; do printf '%s=%s\n' "${field%:*}" "$("$WEBHOOK_GATE_ASKPASS" "${field#*:} for '$WEBHOOK_GATE_ORIGIN': ")"; done; }; f"#;

/// One line of Git's configuration.
pub(super) struct Setting<'a> {
    /// Whether it is the checkout's own, which a fetch into another folder does not read.
    pub is_local: bool,
    pub key: &'a str,
    pub value: &'a str,
}

/// Reads the output of `git config --list --show-scope -z`.
pub(super) fn parse(listing: &str) -> Vec<Setting<'_>> {
    let mut fields = listing.split('\0');
    let mut settings = Vec::new();
    while let (Some(scope), Some(entry)) = (fields.next(), fields.next()) {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, ""));
        let is_local = scope == "local" || scope == "worktree";
        settings.push(Setting {
            is_local,
            key,
            value,
        });
    }
    settings
}

/// The scheme and the host from which the checkout was cloned.
fn origin(settings: &[Setting]) -> Option<String> {
    let url = settings
        .iter()
        .rfind(|setting| setting.key == "remote.origin.url")?;
    web_origin(url.value)
}

/// The same host alone, as a netrc file names it.
pub(super) fn origin_host(settings: &[Setting]) -> Option<String> {
    let address: ureq::http::Uri = origin(settings)?.parse().ok()?;
    Some(address.host()?.to_owned())
}

/// The environment for git, and for a program that runs git. `variable` reads the present one.
pub(super) fn environment(
    settings: &[Setting],
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, String)> {
    let last = |key: &str| settings.iter().rfind(|setting| setting.key == key);
    let origin = origin(settings);
    let configured_askpass = last("core.askpass").filter(|setting| !setting.is_local);
    let askpass = variable("GIT_ASKPASS")
        .or(configured_askpass.map(|setting| setting.value.to_owned()))
        .or(variable("SSH_ASKPASS"))
        .unwrap_or_default();

    let mut lines = rebound(settings, origin.as_deref());
    if let Some(origin) = &origin
        && !askpass.is_empty()
    {
        lines.push(format!("credential.{origin}.helper={ASKPASS_HELPER}"));
    }

    // This variable is how `git -c` reaches the programs that git runs, and Git reads it last.
    let mut parameters = Vec::from_iter(variable("GIT_CONFIG_PARAMETERS"));
    parameters.retain(|earlier| !earlier.is_empty());
    parameters.extend(
        lines
            .iter()
            .map(|line| format!("'{}'", line.replace('\'', r"'\''"))),
    );

    vec![
        ("GIT_CONFIG_PARAMETERS", parameters.join(" ")),
        // An empty value also turns `core.askPass` and `SSH_ASKPASS` off.
        ("GIT_ASKPASS", String::new()),
        ("GIT_TERMINAL_PROMPT", "0".to_owned()),
        ("SSH_ASKPASS_REQUIRE", "never".to_owned()),
        ("WEBHOOK_GATE_ASKPASS", askpass),
        ("WEBHOOK_GATE_ORIGIN", origin.unwrap_or_default()),
    ]
}

/// Lines of configuration that drop the helpers and the headers, and then give each back for its own host.
fn rebound(settings: &[Setting], origin: Option<&str>) -> Vec<String> {
    // The empty header leaves alone a host that has its own, because Git prefers the closer match.
    let mut lines = vec![
        "credential.helper=".to_owned(),
        "http.extraheader=".to_owned(),
    ];

    for &Setting { key, value, .. } in settings.iter().filter(|setting| !setting.is_local) {
        let program = value.split(' ').next().unwrap_or_default();
        let names_no_host = match key {
            "credential.helper" => !value.is_empty() && !STORES.contains(&program),
            "http.extraheader" => true,
            _ => false,
        };

        if names_no_host {
            if let Some(origin) = origin {
                lines.push(format!(
                    "{}={value}",
                    key.replacen('.', &format!(".{origin}."), 1)
                ));
            }
        } else if key.starts_with("credential.") && key.ends_with(".helper") {
            lines.push(format!("{key}={value}"));
        }
    }
    lines
}

/// The scheme and the host at which a remote takes a token. One that was cloned over SSH takes it over HTTPS.
fn web_origin(url: &str) -> Option<String> {
    let (scheme, rest) = match url.split_once("://") {
        Some(parts) => parts,
        None => ("ssh", url.split_once(':')?.0),
    };
    let authority = rest.split('/').next()?.rsplit('@').next()?;

    match scheme {
        "http" | "https" => Some(format!("{scheme}://{authority}")),
        "ssh" => Some(format!("https://{}", authority.split(':').next()?)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_login_that_names_no_host_is_bound_to_the_origin() {
        let settings = parse(
            "global\0credential.helper\n!echo password=x\0global\0credential.helper\nstore --file a\0\
             global\0credential.https://b.test.helper\n!own\0command\0http.extraheader\nToken: x\0\
             local\0credential.helper\n!local\0",
        );

        assert_eq!(
            rebound(&settings, Some("https://a.test"))[2..],
            [
                "credential.https://a.test.helper=!echo password=x",
                "credential.helper=store --file a",
                "credential.https://b.test.helper=!own",
                "http.https://a.test.extraheader=Token: x",
            ]
        );
        assert_eq!(
            rebound(&settings, None)[2..],
            [
                "credential.helper=store --file a",
                "credential.https://b.test.helper=!own"
            ]
        );
    }

    #[test]
    fn an_origin_has_no_user_and_no_path() {
        for (url, expected) in [
            (
                "https://ci:token@a.test:8443/x/y.git",
                Some("https://a.test:8443"),
            ),
            ("ssh://git@a.test:22/x", Some("https://a.test")),
            ("git@a.test:x/y.git", Some("https://a.test")),
            ("/srv/git/x", None),
        ] {
            assert_eq!(web_origin(url).as_deref(), expected);
        }
    }
}
