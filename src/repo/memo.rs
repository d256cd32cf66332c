//! Values that are made once in a run, however many threads ask for them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Result, anyhow};

/// One value, or the failure to make it.
pub(crate) struct Shared<V>(OnceLock<Result<Arc<V>, Arc<anyhow::Error>>>);

impl<V> Default for Shared<V> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<V> Shared<V> {
    pub(crate) fn get(&self, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        match self
            .0
            .get_or_init(|| make().map(Arc::new).map_err(Arc::new))
        {
            Ok(value) => Ok(value.clone()),
            Err(error) => Err(anyhow!("{error:#}")),
        }
    }
}

/// One such value for each key.
pub(crate) struct Memo<K, V>(Mutex<HashMap<K, Arc<Shared<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V> Memo<K, V> {
    pub(crate) fn get(&self, key: &K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut cells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cell = cells.entry(key.clone()).or_default().clone();
        drop(cells);

        cell.get(make)
    }
}
