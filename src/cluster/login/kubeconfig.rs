//! Reads and merges kubeconfig files. Only the entries that are used have to be complete.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::LoginError;
use crate::syntax::json::View;
use crate::syntax::yaml;
use crate::system::caller::variable;

/// These may be written in YAML 1.1's words, such as `yes`.
const BOOLEAN_FIELDS: [&str; 2] = ["insecure-skip-tls-verify", "provideClusterInfo"];

/// All that one context names.
#[derive(Default)]
pub(super) struct Profile {
    pub cluster: Cluster,
    pub user: User,
    pub namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub server: Option<String>,
    pub certificate_authority: Option<PathBuf>,
    pub certificate_authority_data: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
    pub proxy_url: Option<String>,
    pub extensions: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_certificate_data: Option<String>,
    pub client_key: Option<PathBuf>,
    pub client_key_data: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub exec: Option<Exec>,
    pub auth_provider: Option<Provider>,
    #[serde(rename = "as")]
    pub impersonate: Option<String>,
    #[serde(rename = "as-uid")]
    pub impersonate_uid: Option<String>,
    #[serde(rename = "as-groups")]
    pub impersonate_groups: Vec<String>,
    #[serde(rename = "as-user-extra")]
    pub impersonate_extra: HashMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub api_version: String,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<Variable>,
    pub install_hint: String,
    pub interactive_mode: String,
    pub provide_cluster_info: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Provider {
    pub name: String,
    pub config: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: String,
    user: String,
    namespace: Option<String>,
}

/// A named cluster, user or context, and the file that it came from.
struct Entry {
    fields: Value,
    file: PathBuf,
}

impl Entry {
    /// The error names the field alone, since serde's own message would quote the value.
    fn read<T: DeserializeOwned>(&self) -> Result<T, LoginError> {
        let mut fields = self.fields.clone();
        normalise(&mut fields);

        serde_path_to_error::deserialize(fields).map_err(|error| LoginError::WrongType {
            file: self.file.clone(),
            field: error.path().to_string(),
        })
    }

    /// A relative path in a kubeconfig starts at that file's folder.
    fn resolve(&self, path: &mut PathBuf) {
        *path = self.file.with_file_name(&*path);
    }
}

/// Go cannot tell an empty field from an absent one, and reads a number where it wants text.
fn normalise(value: &mut Value) {
    match value {
        Value::Number(number) => *value = number.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && *field != "");
            for (name, field) in fields {
                if BOOLEAN_FIELDS.contains(&name.as_str()) {
                    *field = field.is_true().into();
                } else if name != "extensions" {
                    normalise(field);
                }
            }
        }
        _ => {}
    }
}

#[derive(Default)]
pub(super) struct Kubeconfig {
    current_context: Option<String>,
    clusters: BTreeMap<String, Entry>,
    users: BTreeMap<String, Entry>,
    contexts: BTreeMap<String, Entry>,
}

impl Kubeconfig {
    /// Reads the `given` file, or else those of `$KUBECONFIG` that exist, or else `~/.kube/config`.
    pub(super) fn load(given: Option<&Path>) -> Result<Self, LoginError> {
        let files: Vec<PathBuf> = match (given, variable("KUBECONFIG")) {
            (Some(file), _) => vec![file.to_owned()],
            (None, Some(list)) => std::env::split_paths(&list).collect(),
            (None, None) => {
                Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config")))
            }
        };

        let mut merged = Self::default();
        for file in files {
            match fs_err::read_to_string(&file) {
                Ok(text) => merged.add(&file, &text)?,
                Err(error) if error.kind() == ErrorKind::NotFound && given.is_none() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(merged)
    }

    /// Of two files that set the same thing, the first wins.
    fn add(&mut self, file: &Path, text: &str) -> Result<(), LoginError> {
        tracing::debug!("reading the kubeconfig {}", file.display());
        let document = yaml::parse(text).map_err(|error| LoginError::NotYaml {
            file: file.to_owned(),
            line: error.line,
        })?;

        // A file that is passed over in silence could leave a pod with its own cluster.
        let wrong_type = |field: &str| LoginError::WrongType {
            file: file.to_owned(),
            field: field.to_owned(),
        };
        if !document.is_object() && !document.is_null() {
            return Err(wrong_type("the whole document"));
        }

        if self.current_context.is_none() {
            let name = document["current-context"].scalar();
            self.current_context = name.filter(|name| !name.is_empty());
        }

        let sections = [
            ("clusters", "cluster", &mut self.clusters),
            ("users", "user", &mut self.users),
            ("contexts", "context", &mut self.contexts),
        ];
        for (list, key, entries) in sections {
            if !document[list].is_array() && !document[list].is_null() {
                return Err(wrong_type(list));
            }
            for item in document[list].items() {
                let name = item["name"].scalar().unwrap_or_default();
                entries.entry(name).or_insert_with(|| Entry {
                    fields: item[key].as_object().cloned().unwrap_or_default().into(),
                    file: file.to_owned(),
                });
            }
        }
        Ok(())
    }

    /// Returns `None` where neither `chosen` nor a file names a context.
    pub(super) fn profile(&self, chosen: Option<&str>) -> Result<Option<Profile>, LoginError> {
        let Some(name) = chosen.or(self.current_context.as_deref()) else {
            return Ok(None);
        };
        let entry = self.contexts.get(name);
        let context: Context = entry
            .ok_or_else(|| LoginError::NoContext(name.to_owned()))?
            .read()?;
        tracing::debug!("using the context {name}");

        Ok(Some(Profile {
            cluster: self.cluster(&context.cluster)?,
            user: self.user(&context.user)?,
            namespace: context.namespace,
        }))
    }

    fn cluster(&self, name: &str) -> Result<Cluster, LoginError> {
        let Some(entry) = self.clusters.get(name) else {
            return Ok(Cluster::default());
        };

        let mut cluster: Cluster = entry.read()?;
        if let Some(path) = &mut cluster.certificate_authority {
            entry.resolve(path);
        }
        Ok(cluster)
    }

    fn user(&self, name: &str) -> Result<User, LoginError> {
        let Some(entry) = self.users.get(name) else {
            return Ok(User::default());
        };

        let mut user: User = entry.read()?;
        let paths = [
            &mut user.token_file,
            &mut user.client_certificate,
            &mut user.client_key,
        ];
        for path in paths.into_iter().flatten() {
            entry.resolve(path);
        }

        // A bare name is looked up on the PATH.
        if let Some(exec) = &mut user.exec
            && exec.command.components().count() > 1
        {
            entry.resolve(&mut exec.command);
        }
        Ok(user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAB: &str = "
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: 'https://first', certificate-authority: ca.crt, tls-server-name: ''}}]
users: [{name: lab, user: {tokenFile: /token, exec: {command: ./login, args: null}}}]";

    fn profile(files: &[&str]) -> Result<Option<Profile>, LoginError> {
        let mut merged = Kubeconfig::default();
        for text in files {
            merged.add(Path::new("home/config"), text)?;
        }
        merged.profile(None)
    }

    #[test]
    fn the_first_file_that_sets_a_thing_wins_and_an_empty_field_sets_nothing() {
        let second = LAB.replace("first", "second");
        let found = profile(&["current-context: ''", "", LAB, &second]);
        let Profile { cluster, user, .. } = found.unwrap().unwrap();

        assert_eq!(cluster.server.unwrap(), "https://first");
        assert_eq!(cluster.tls_server_name, None);
        assert_eq!(
            cluster.certificate_authority.unwrap(),
            Path::new("home/ca.crt")
        );
        assert_eq!(user.token_file.unwrap(), Path::new("/token"));
        assert_eq!(user.exec.unwrap().command, Path::new("home/login"));
    }

    #[test]
    fn an_error_names_the_place_and_quotes_nothing() {
        let cases = [
            ("users:\n- user:\n    token: hush\n   as: x", "near line 4"),
            (&LAB.replace("args: null", "args: hush"), "`exec.args`"),
            ("hush", "the whole document"),
            ("users: hush", "`users`"),
        ];
        for (text, place) in cases {
            let message = profile(&[text]).err().unwrap().to_string();
            assert!(message.contains(place), "{message}");
            assert!(!message.contains("hush"), "{message}");
        }
    }
}
