//! Splits a command line as cobra and pflag do, which are Helm's parsers.

/// The flags that take the next word where they have no `=`. The last are klog's, which Helm hides.
const WITH_VALUE: &str = "--namespace --values --set --set-string --set-file --set-json \
    --set-literal --output --labels --timeout --version --repo --username --password --ca-file \
    --cert-file --key-file --keyring --description --name-template --history-max --cascade \
    --burst-limit --qps --color --colour --content-cache --registry-config --repository-cache \
    --repository-config --post-renderer --post-renderer-args --kubeconfig --kube-apiserver \
    --kube-as-group --kube-as-user --kube-ca-file --kube-context --kube-tls-server-name \
    --kube-token --v --vmodule --log-dir --log-file --log-file-max-size --log-backtrace-at \
    --stderrthreshold";

/// The switches that Helm knows before it knows the command.
const GLOBAL_SWITCHES: &str = "--debug --kube-insecure-skip-tls-verify --add-dir-header \
    --alsologtostderr --logtostderr --one-output --skip-headers --skip-log-headers";

const SWITCHES: &str = "--atomic --cleanup-on-fail --create-namespace --dependency-update --devel \
    --disable-openapi-validation --dry-run --enable-dns --force --force-conflicts --force-replace \
    --generate-name --help --hide-notes --hide-secret --ignore-not-found --insecure-skip-tls-verify \
    --install --keep-history --no-hooks --pass-credentials --plain-http --recreate-pods \
    --render-subchart-notes --replace --reset-then-reuse-values --reset-values --reuse-values \
    --rollback-on-failure --server-side --skip-crds --skip-schema-validation --take-ownership \
    --verify --wait --wait-for-jobs";

const SHORTHANDS: [(char, &str); 8] = [
    ('f', "--values"),
    ('g', "--generate-name"),
    ('h', "--help"),
    ('i', "--install"),
    ('l', "--labels"),
    ('n', "--namespace"),
    ('o', "--output"),
    ('v', "--v"),
];

fn lists(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|own| own == name)
}

pub(super) struct Flag<'a> {
    /// The long name, with its dashes.
    pub name: String,
    pub value: Option<&'a str>,
    /// The places of the words that spell it.
    pub places: std::ops::Range<usize>,
}

impl Flag<'_> {
    /// A flag of a later Helm may or may not take the next word.
    pub(super) fn is_ambiguous(&self) -> bool {
        let is_known = [WITH_VALUE, GLOBAL_SWITCHES, SWITCHES]
            .iter()
            .any(|list| lists(list, &self.name));
        !is_known && self.value.is_none()
    }
}

#[derive(Default)]
pub(super) struct Parsed<'a> {
    pub flags: Vec<Flag<'a>>,
    /// The words that are no flag or value. The first is the command.
    pub operands: Vec<&'a str>,
}

/// The place of the command. Before it, cobra takes every flag that it does not know for a switch
/// to have a value.
pub(super) fn find_command(words: &[String]) -> Option<usize> {
    let mut place = 0;
    loop {
        let word = words.get(place).filter(|word| *word != "--")?;
        if !word.is_empty() && !word.starts_with('-') {
            return Some(place);
        }

        let is_one_flag = word.starts_with("--") || word.len() == 2;
        let is_switch = lists(GLOBAL_SWITCHES, &word.replace('_', "-"));
        let takes_next = is_one_flag && !is_switch && !word.contains('=');
        place += if takes_next { 2 } else { 1 };
    }
}

/// Returns `None` where the last flag lacks its value, which Helm refuses.
pub(super) fn parse<'a>(words: &'a [String], command: &str) -> Option<Parsed<'a>> {
    let takes_value = |name: &str| {
        // For an install this is a switch, and for the other commands a choice of three.
        lists(WITH_VALUE, name) || name == "--server-side" && command != "install"
    };

    let mut parsed = Parsed::default();
    let mut rest = words.iter().enumerate();
    while let Some((place, word)) = rest.next() {
        if word == "--" {
            parsed.operands.extend(rest.map(|(_, word)| word.as_str()));
            break;
        }
        if word == "-" || !word.starts_with('-') {
            parsed.operands.push(word);
            continue;
        }

        for (name, mut value) in flags_in(word, takes_value) {
            let mut places = place..place + 1;
            if value.is_none() && takes_value(&name) {
                value = Some(rest.next()?.1);
                places.end += 1;
            }
            parsed.flags.push(Flag {
                name,
                value,
                places,
            });
        }
    }
    Some(parsed)
}

/// One word holds one long flag, or several short ones as in `-inapps`.
fn flags_in(word: &str, takes_value: impl Fn(&str) -> bool) -> Vec<(String, Option<&str>)> {
    if word.starts_with("--") {
        let (name, value) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word, None),
        };
        return vec![(name.replace('_', "-"), value)];
    }

    let mut flags = Vec::new();
    let mut letters = word[1..].chars();
    while let Some(letter) = letters.next() {
        let known = SHORTHANDS.iter().find(|(own, _)| *own == letter);
        let name = known.map_or(format!("-{letter}"), |(_, name)| (*name).to_owned());

        let rest = letters.as_str();
        if rest.starts_with('=') || takes_value(&name) && !rest.is_empty() {
            flags.push((name, Some(rest.strip_prefix('=').unwrap_or(rest))));
            break;
        }
        flags.push((name, None));
    }
    flags
}
