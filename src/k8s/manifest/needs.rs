//! What a reader will look at, so that the rest of a stream need not be parsed.

use memchr::memmem;

/// The kind of a CRD.
pub(crate) const DEFINITION: &str = "CustomResourceDefinition";

/// The objects that some code looks at. It is declared beside that code, and a test checks that a
/// full parse gives the same result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    /// Every object of these kinds.
    pub kinds: &'static [&'static str],
    /// An object of this kind, if its text has this word.
    pub kinds_with_word: &'static [(&'static str, &'static str)],
    /// An object of any kind but a CRD, if its text has one of these words.
    pub words: &'static [&'static str],
    /// The CRD of each custom resource that is a hook.
    pub definitions_of_hooks: bool,
}

impl Needs {
    pub(crate) const NOTHING: Self = Self {
        kinds: &[],
        kinds_with_word: &[],
        words: &[],
        definitions_of_hooks: false,
    };

    /// Whether a document of this `kind` and `text` is needed.
    ///
    /// A search of the text is enough, because a document with an escape that could hide a word
    /// is always parsed.
    pub(super) fn covers(&self, kind: &str, text: &str) -> bool {
        let has = |word: &str| memmem::find(text.as_bytes(), word.as_bytes()).is_some();
        let has_word_for_kind = |&(wanted, word): &(&str, &str)| wanted == kind && has(word);

        if self.kinds.contains(&kind) || self.kinds_with_word.iter().any(has_word_for_kind) {
            return true;
        }

        // CRDs are large, so they are searched only for the words that `kinds_with_word` gives them.
        kind != DEFINITION && self.words.iter().any(|word| has(word))
    }
}

/// How much of a stream is parsed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reading<'a> {
    /// What these readers need. Every document has to be an object, as a host demands too.
    Only(&'a [Needs]),
    /// What these readers need, and the type and metadata of all else.
    WithHeaders(&'a [Needs]),
    /// Every object, without the schemas of CRDs.
    Objects,
    /// Everything, with no shortcut.
    Full,
}
