//! The registry's entry point: it assembles the layers, authorizes each request, and picks its verb or handler.

use std::pin::pin;
use std::sync::{Arc, Weak};

use coracle_api::{Clock, ObjectKey, Profile, Reason, Result, Revision, Status};
use coracle_json::{Value, json};
use coracle_store::Store;
use futures::future::BoxFuture;
use ring::hmac;
use tracing::Span;

use crate::admission::{Admission, ClusterView, NamespaceCreator, PluginInputs};
use crate::attributes::{DeleteOptions, PatchType, Selection, Target, User, Verb, WriteOptions};
use crate::authn::Authenticator;
use crate::authz::Authorizer;
use crate::catalog::{Catalog, ResourceInfo};
use crate::config::RegistryConfig;
use crate::conversion::Converter;
use crate::hooks::{AddressProgress, ComponentStatuses, HookInputs, Hooks};
use crate::object::{Metadata, Object};
use crate::request::{Document, Interceptor, Request, RequestContext, WatchStream, decode};
use crate::resources::NAMESPACES;
use crate::storage::{Budgets, IndexCache, Reader, Storage, clock};
use crate::subresources::{Created, connect, handler_for, join};
use crate::verbs::{
    Deleted, Listing, Pipeline, StagedImport, UpdateInput, Updated, Version, WatchOptions, create, delete, import,
    pacing, read, update, watch,
};
use crate::webhook::WebhookClient;

/// What a registry takes from the program around it.
pub struct RegistryDependencies {
    /// The store of the cluster's objects.
    pub store: Store,
    /// The catalog by which the store summarised the objects that it loaded.
    pub catalog: Catalog,
    /// The cluster's clock.
    pub clock: Clock,
    /// The cluster's secret, which signs its tokens.
    pub token_key: hmac::Key,
    /// The client for admission and conversion webhooks.
    pub webhook_client: Arc<dyn WebhookClient>,
    /// An observer of clients' requests, which may delay or fail them.
    pub interceptor: Option<Arc<dyn Interceptor>>,
}

/// Serves every request for every kind, whether it came by REST or by gRPC.
///
/// The methods that write return boxed futures, so that their code is compiled here and not again in each caller.
pub struct Registry {
    config: RegistryConfig,
    pipeline: Arc<Pipeline>,
    interceptor: Option<Arc<dyn Interceptor>>,
    component_statuses: Arc<ComponentStatuses>,
    address_progress: AddressProgress,
}

impl Registry {
    /// Assembles the layers, and sets the clock as far ahead as it was when the store was last written.
    pub fn new(config: RegistryConfig, dependencies: RegistryDependencies) -> anyhow::Result<Self> {
        let RegistryDependencies { store, catalog, clock, token_key, webhook_client, interceptor } = dependencies;
        let catalog = Arc::new(catalog);
        let profile = config.profile;
        let converter = Converter::new(webhook_client.clone(), clock.clone(), profile);
        let storage = Arc::new(Storage::new(store, converter.clone(), config.admission.enables("NamespaceLifecycle")));
        let reader = storage.reader().clone();
        clock::resume(&reader, &clock)?;
        let authenticator =
            Arc::new(Authenticator::new(config.authentication.clone(), token_key, reader.clone(), clock.clone())?);
        let authorizer = Arc::new(Authorizer::new(reader.clone(), config.authorizes_nodes));
        let component_statuses = Arc::default();
        let address_progress = AddressProgress::default();
        let hooks = Hooks::new(HookInputs {
            reader: &reader,
            catalog: &catalog,
            authorizer: &authorizer,
            component_statuses: &component_statuses,
            authenticator: &authenticator,
            address_progress: &address_progress,
            service_cluster_ip_range: config.service_cluster_ip_range,
            service_node_port_range: config.service_node_port_range.clone(),
        });
        let cluster = ClusterView {
            profile,
            reader,
            catalog: catalog.clone(),
            authorizer: authorizer.clone(),
            converter: converter.clone(),
            webhook_client,
            clock: clock.clone(),
        };
        let pipeline = Arc::new_cyclic(|pipeline: &Weak<Pipeline>| {
            let inputs = PluginInputs {
                profile,
                config: &config.admission,
                audiences: authenticator.audiences(),
                storage: &storage,
                namespace_creator: pipeline.clone(),
            };
            let admission = Admission::new(cluster, &inputs);
            let write_delay = config.write_delay;
            Pipeline {
                profile,
                catalog,
                converter,
                storage,
                authenticator,
                authorizer,
                admission,
                hooks,
                budgets: IndexCache::new(Budgets::COLLECTION),
                clock,
                write_delay,
            }
        });
        Ok(Self { config, pipeline, interceptor, component_statuses, address_progress })
    }

    pub(crate) fn config(&self) -> &RegistryConfig {
        &self.config
    }

    pub(crate) fn address_progress(&self) -> &AddressProgress {
        &self.address_progress
    }

    /// The version of Kubernetes, its feature gates and its APIs.
    pub fn profile(&self) -> Profile {
        self.config.profile
    }

    /// The kinds that are served.
    pub fn catalog(&self) -> &Catalog {
        &self.pipeline.catalog
    }

    /// The cluster's clock.
    pub fn clock(&self) -> &Clock {
        &self.pipeline.clock
    }

    /// Reads stored objects, without authorization.
    pub fn reader(&self) -> &Reader {
        self.pipeline.storage.reader()
    }

    /// Returns the storage layer, which bypasses authorization and admission. It is meant for records that are not
    /// objects, and for restoring a snapshot.
    pub fn storage(&self) -> &Storage {
        &self.pipeline.storage
    }

    /// Checks credentials, and issues tokens.
    pub fn authenticator(&self) -> &Authenticator {
        &self.pipeline.authenticator
    }

    /// Authorizes what is not a request for objects, such as a path or an impersonation.
    pub fn authorizer(&self) -> &Authorizer {
        &self.pipeline.authorizer
    }

    /// Makes the context of a client's request, once its user is known.
    pub fn new_context(&self, user: Arc<User>, user_agent: &str, span: Span) -> RequestContext {
        let interceptor = self.interceptor.clone().map(|interceptor| interceptor.intercept(&user, user_agent));
        RequestContext { user, span, interceptor }
    }

    /// Checks that the user may make this request and that its route exists. The interceptor may delay or refuse it.
    pub async fn authorize(&self, context: &RequestContext, verb: Verb, target: Target) -> Result<Request> {
        record_target(&context.span, verb, &target);
        let Some(interceptor) = &context.interceptor else { return self.authorize_and_resolve(context, verb, target) };
        interceptor.before_authorization(verb, &target);
        let accepted = self
            .authorize_and_resolve(context, verb, target)
            .and_then(|request| Ok((interceptor.before_request(&request)?, request)));
        let (delay, request) = accepted.or_else(|refusal| context.finish(Err(refusal)))?;
        if let Some(delay) = delay {
            delay.await;
        }
        Ok(request)
    }

    /// Checks that the user may make a request for a resource that is not in the catalog, but behind an APIService. The
    /// interceptor sees the request, and cannot delay or refuse it.
    pub fn authorize_aggregated(&self, context: &RequestContext, verb: Verb, target: &Target) -> Result<()> {
        record_target(&context.span, verb, target);
        context.interceptor.iter().for_each(|interceptor| interceptor.before_authorization(verb, target));
        self.authorizer().authorize(&context.user, verb, target).or_else(|refusal| context.finish(Err(refusal)))
    }

    fn authorize_and_resolve(&self, context: &RequestContext, verb: Verb, target: Target) -> Result<Request> {
        self.authorizer().authorize(&context.user, verb, &target)?;
        // Gets of a Namespace are exempt. envtest polls for the default namespace and discards any error, but it
        // reports the error of its next request.
        if let Some(refusal) = &self.config.refusal
            && !context.user.is_component()
            && (verb, &target.resource) != (Verb::Get, &NAMESPACES)
        {
            return Err(Status::bad_request(refusal));
        }
        let request = Request::resolve(self.catalog(), context.clone(), verb, target)?;
        self.record_component_call(&context.user);
        Ok(request)
    }

    /// Makes a request on the server's own behalf. No webhook and no interceptor sees it.
    pub fn internal_request(&self, verb: Verb, target: Target) -> Result<Request> {
        Request::internal(self.catalog(), verb, target)
    }

    /// Records a request by this user. If the user is a component, its ComponentStatus is healthy from then on.
    pub fn record_component_call(&self, user: &User) {
        self.component_statuses.record_call(user);
    }

    /// Returns the request's object, or its subresource.
    pub async fn get(&self, request: &Request) -> Result<Object> {
        let stored = read::get(&self.pipeline, request).await?;
        match handler_for(request) {
            Some(handler) => handler.view(request, stored),
            None => Ok(stored),
        }
    }

    /// Returns one page of the objects that `selection` matches.
    pub fn list<'a>(
        &'a self,
        request: &'a Request,
        selection: &'a Selection,
        version: Version,
        limit: Option<usize>,
    ) -> BoxFuture<'a, Result<Listing>> {
        Box::pin(read::list(&self.pipeline, request, selection, version, limit))
    }

    /// Opens a watch. It ends when its time is up, when its reader falls behind, and when the server stops.
    pub fn watch(&self, request: &Request, selection: &Selection, options: &WatchOptions) -> Result<WatchStream> {
        watch::watch(&self.pipeline, request, selection, options)
    }

    /// Refuses a revision that the store has not reached.
    pub fn require_reached(&self, revision: Revision) -> Result<()> {
        read::require_reached(&self.pipeline, revision)
    }

    /// Whether the selection matches an object or ever did. True if the history that would tell has been dropped.
    pub fn has_existed(&self, request: &Request, selection: &Selection) -> Result<bool> {
        read::has_existed(&self.pipeline, request, selection)
    }

    /// Creates an object, or posts to a subresource.
    pub fn create<'a>(
        &'a self,
        request: &'a Request,
        document: Document,
        options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Created>> {
        Box::pin(async move {
            let name = Some(document.value.name()).filter(|name| !name.is_empty());
            let name = name.unwrap_or_else(|| document.value.meta_text("generateName"));
            if request.key.name.is_empty() {
                request.context.span.record("name", name);
            }
            if let Some(interceptor) = &request.context.interceptor
                && let Some(delay) = interceptor.before_create(name, document.value.name().is_empty())?
            {
                delay.await;
            }
            options.check("CreateOptions", false)?;
            let body = decode::body(request, document, options)?;
            let write = pin!(async {
                match handler_for(request) {
                    Some(handler) => handler.create(&self.pipeline, request, body, options).await,
                    None => create::create(&self.pipeline, request, body, options).await.map(Created::Object),
                }
            });
            pacing::run_write(&self.pipeline, request, write).await
        })
    }

    /// Replaces an object or a subresource.
    pub fn update<'a>(
        &'a self,
        request: &'a Request,
        document: Document,
        options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Updated>> {
        Box::pin(async move {
            options.check("UpdateOptions", false)?;
            self.edit(request, &UpdateInput::Replace(decode::body(request, document, options)?), options).await
        })
    }

    /// Patches an object or a subresource, or applies to it.
    pub fn patch<'a>(
        &'a self,
        request: &'a Request,
        patch_type: PatchType,
        patch: Document,
        options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Updated>> {
        Box::pin(async move {
            if patch_type == PatchType::Strategic && request.kind().custom && request.carries_object() {
                let message =
                    "a custom resource takes a JSON patch, a merge patch or an apply, but no strategic merge patch";
                return Err(Status::new(Reason::UnsupportedMediaType, message));
            }
            options.check("PatchOptions", patch_type == PatchType::Apply)?;
            self.edit(request, &UpdateInput::Patch(patch_type, patch), options).await
        })
    }

    async fn edit(&self, request: &Request, edit: &UpdateInput, options: &WriteOptions) -> Result<Updated> {
        let write = pin!(async {
            match handler_for(request) {
                Some(handler) => {
                    let object = handler.update(&self.pipeline, request, edit, options).await?;
                    Ok(Updated { object, created: false })
                }
                None => update::update(&self.pipeline, request, edit, options).await,
            }
        });
        pacing::run_write(&self.pipeline, request, write).await
    }

    /// Deletes the request's object, or marks it as terminating if it has a finalizer or a grace period.
    pub fn delete<'a>(&'a self, request: &'a Request, options: &'a DeleteOptions) -> BoxFuture<'a, Result<Deleted>> {
        Box::pin(delete::delete(&self.pipeline, request, options))
    }

    /// Deletes each object that `selection` matches, and returns them as they were listed.
    pub fn delete_collection<'a>(
        &'a self,
        request: &'a Request,
        selection: &'a Selection,
        limit: Option<usize>,
        options: &'a DeleteOptions,
    ) -> BoxFuture<'a, Result<Listing>> {
        Box::pin(delete::delete_collection(&self.pipeline, request, selection, limit, options))
    }

    /// Deletes the objects of a terminating CustomResourceDefinition, without admission.
    pub(crate) async fn purge(&self, served: &Arc<ResourceInfo>, keys: Vec<ObjectKey>) -> Result<()> {
        delete::purge(&self.pipeline, served, keys).await
    }

    /// Admits an exec or a port-forward, and returns its options as admission has left them.
    pub fn admit_connection<'a>(&'a self, request: &'a Request, options: Value) -> BoxFuture<'a, Result<Value>> {
        Box::pin(connect::admit(&self.pipeline, request, options))
    }

    /// Returns a new token for a node, which replaces any earlier one.
    pub fn join<'a>(&'a self, caller: &'a User, node: &'a str) -> BoxFuture<'a, Result<String>> {
        Box::pin(join::join(&self.pipeline, caller, node))
    }

    /// Decodes an object of a snapshot, and makes the request under which it is imported.
    pub fn decode_import(&self, served: &Arc<ResourceInfo>, value: Value) -> Result<(Request, Value)> {
        import::decode_object(served, value)
    }

    /// Checks an imported object, without admission. `is_new` says that it has never been in a cluster.
    pub fn stage_import<'a>(
        &'a self,
        request: &'a Request,
        object: Value,
        is_new: bool,
    ) -> BoxFuture<'a, Result<StagedImport>> {
        Box::pin(import::stage(&self.pipeline, request, object, is_new))
    }
}

impl NamespaceCreator for Pipeline {
    fn create_namespace<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let request = Request::internal(&self.catalog, Verb::Create, Target::collection(NAMESPACES, ""))?;
            let options = WriteOptions::own();
            let namespace = decode::body(&request, json!({"metadata": {"name": name}}).into(), &options)?;
            create::create(self, &request, namespace, &options).await.map(drop)
        })
    }
}

fn record_target(span: &Span, verb: Verb, target: &Target) {
    if span.is_disabled() {
        return;
    }
    span.record("verb", verb.name());
    span.record("resource", tracing::field::display(&target.resource));
    for (field, value) in
        [("subresource", target.subresource.as_str()), ("namespace", &target.key.namespace), ("name", &target.key.name)]
    {
        if !value.is_empty() {
            span.record(field, value);
        }
    }
}
