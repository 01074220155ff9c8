//! A node's watch can stay open for ever, so it is authorized again before each thing that it is sent.

use std::future::ready;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;

use crate::registry::{Registry, Request, Selection, Target, Verb};

impl Registry {
    /// Ends a node's watch once its credential is void, or its pods no longer use the object. Others' are left alone.
    pub(crate) fn while_allowed<T: Send + 'static>(
        self: &Arc<Self>,
        request: &Request,
        selection: &Selection,
        notices: BoxStream<'static, T>,
    ) -> BoxStream<'static, T> {
        if request.user.as_node().is_none() {
            return notices;
        }
        let (registry, user) = (self.clone(), request.user.clone());
        let mut target = Target::collection(request.resource().clone(), &request.key.namespace);
        (target.key.name, target.node) = (selection.pinned_name(), selection.pinned_node());
        let is_allowed = move |_: &T| {
            let access = &registry.access;
            ready(!access.is_revoked_node(&user) && access.authorize(&user, Verb::Watch, &target).is_ok())
        };
        notices.take_while(is_allowed).boxed()
    }
}
