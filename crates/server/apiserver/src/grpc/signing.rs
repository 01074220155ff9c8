//! The `coracle.v1.Signing` service, which signs service-account tokens and certificates for the controllers.

use std::sync::Arc;

use coracle_api::{Clock, ObjectKey, ResourceId, Result, Status};
use coracle_objects::certificate::CertificateSigningRequest;
use coracle_objects::{Resource, View};
use coracle_proto::v1;
use coracle_registry::attributes::{Target, User, Verb};
use coracle_registry::resources::SECRETS;

use crate::context::CallContext;
use crate::error::to_grpc;
use crate::signer;
use crate::state::ServerState;

/// Signs only what a stored object asks for, so that no caller can choose a subject that admission has not seen.
pub(super) struct SigningService(pub(super) Arc<ServerState>);

impl SigningService {
    fn authorize(&self, user: &User, resource: ResourceId, key: &ObjectKey) -> Result<()> {
        let target = Target::object(resource, key.clone()).with_subresource("signature");
        self.0.registry.authorizer().authorize(user, Verb::Create, &target)
    }

    fn certificate(&self, user: &User, call: &v1::SignCertificateRequest) -> Result<String> {
        let resource = CertificateSigningRequest::RESOURCE;
        let key = ObjectKey::cluster(&call.name);
        self.authorize(user, resource.clone(), &key)?;
        let record = self.0.registry.reader().get(&resource.to_string(), &key);
        let record = record.ok_or_else(|| Status::not_found(&resource, &key.name))?;
        let request = CertificateSigningRequest::parse(&String::from_utf8_lossy(&record.body.bytes()))
            .map_err(Status::internal)?;
        if !request.awaits_built_in_signer() {
            return Err(Status::bad_request("the request is not approved and waiting for a built-in signer"));
        }
        let allowed = request.check_signer_rules().map_err(Status::bad_request)?;
        let max_lifetime = i64::try_from(call.max_lifetime_seconds).unwrap_or(i64::MAX);
        // Certificates are checked against the system's time, here and by every TLS library.
        let now = Clock::system().now();
        signer::issue(&self.0.credentials, &allowed.der, &request.spec, max_lifetime, now)
            .map_err(|error| Status::internal(format_args!("cannot sign the certificate: {error:#}")))
    }
}

#[tonic::async_trait]
impl v1::signing_server::Signing for SigningService {
    async fn sign_token(
        &self,
        call: tonic::Request<v1::SignTokenRequest>,
    ) -> tonic::Result<tonic::Response<v1::SignTokenResponse>> {
        let context = CallContext::from_grpc(&call)?;
        let secret = ObjectKey::new(&call.get_ref().namespace, &call.get_ref().name);
        self.authorize(context.user(), SECRETS, &secret).map_err(to_grpc)?;
        let token = self.0.registry.authenticator().token_for_secret(&secret).map_err(to_grpc)?;
        Ok(tonic::Response::new(v1::SignTokenResponse { token }))
    }

    async fn sign_certificate(
        &self,
        call: tonic::Request<v1::SignCertificateRequest>,
    ) -> tonic::Result<tonic::Response<v1::SignCertificateResponse>> {
        let context = CallContext::from_grpc(&call)?;
        let certificate = self.certificate(context.user(), call.get_ref()).map_err(to_grpc)?;
        Ok(tonic::Response::new(v1::SignCertificateResponse { certificate }))
    }
}
