//! What the watch history says about objects that are gone.

use coracle_api::{Result, Revision};

use super::{Registry, Request, Selection};

impl Registry {
    /// Whether the selection matches an object or ever did. True if the history that would tell has been dropped.
    pub(crate) fn has_existed(&self, request: &Request, selection: &Selection) -> Result<bool> {
        let replay = self.store.watch(&request.served.collection, selection.filter(request)?, Revision(1));
        Ok(replay.ok().is_none_or(|mut replay| replay.try_next().is_some()))
    }
}
