//! What a reader will look at, so that the rest of a stream need not be parsed.

use memchr::memmem;

/// Declared beside the code that reads the objects. A test compares the result with a full parse.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    /// Every object of these kinds.
    pub kinds: &'static [&'static str],
    /// An object of this kind, if its text has this word.
    pub kinds_with_word: &'static [(&'static str, &'static str)],
    /// An object of any kind, if its text has one of these words.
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

    /// The scanners give up on escapes that could hide a word, so a search of the text is enough.
    pub(super) fn covers(&self, kind: &str, text: &str) -> bool {
        let has = |word: &str| memmem::find(text.as_bytes(), word.as_bytes()).is_some();
        self.kinds.contains(&kind)
            || self.kinds_with_word.iter().any(|&(own, word)| own == kind && has(word))
            // No reader wants a CRD for a word that it does not name with that kind, and CRDs are large.
            || kind != super::DEFINITION && self.words.iter().any(|word| has(word))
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
