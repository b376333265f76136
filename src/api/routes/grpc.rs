//! The gRPC services that need no credential: health and reflection.

use std::collections::BTreeMap;
use std::convert::Infallible;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::codegen::Service;
use tonic::server::Grpc;
use tonic::{Code, Status};
use tonic_health::pb::health_server::{Health as _, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_health::server::{HealthReporter, HealthService};
use tonic_prost::ProstCodec;

use crate::api::Api;
use crate::api::grpc::cut_off;
use crate::api::reply::Response;
use crate::pb;

pub const HEALTH: &str = "grpc.health.v1.Health";
const MAX_REQUEST_BYTES: usize = 4096;

type Served = BoxFuture<'static, Result<Response, Infallible>>;
/// A service with its type erased.
type OpenService = Box<dyn Fn(http::Request<Body>) -> Served + Send + Sync>;

/// The services, each with its name.
pub struct OpenServices([(&'static str, OpenService); 3]);

impl OpenServices {
    pub fn new(health: &HealthReporter) -> Self {
        Self(services(health))
    }
}

impl Api {
    /// Answers a gRPC call to any `service` but A2A's.
    pub async fn open_service(&self, service: &str, request: http::Request<Body>) -> Response {
        let mut services = self.open_services.0.iter();
        let Some((_, open)) = services.find(|(name, _)| *name == service) else {
            let problem = format!("no such service; use {}", pb::SERVICE);
            return Status::new(Code::Unimplemented, problem).into_http();
        };
        let Ok(response) = open(request).await;
        // A health watch or a reflection stream may stay open for ever, and must not hold up an exit.
        let ending = self.drain.ending.clone().cancelled_owned();
        let ending = ending.map(|()| Status::unavailable("the server is shutting down"));
        cut_off(response, ending)
    }
}

fn services(health: &HealthReporter) -> [(&'static str, OpenService); 3] {
    const VALID: &str = "the descriptors are valid";
    // grpcurl prints an error's details only if reflection can describe them.
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let statuses = health.clone();
    let health = HealthServer::new(HealthService::from_health_reporter(health.clone()));
    let health = health
        .accept_compressed(Gzip)
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    let health = erase(health);
    let health: OpenService =
        Box::new(
            move |request| match request.uri().path().rsplit('/').next() {
                Some("List") => Box::pin(list(statuses.clone(), request)),
                _ => health(request),
            },
        );
    let v1 = reflection()
        .build_v1()
        .expect(VALID)
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    let v1alpha = reflection()
        .build_v1alpha()
        .expect(VALID)
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    [
        (HEALTH, health),
        ("grpc.reflection.v1.ServerReflection", erase(v1)),
        ("grpc.reflection.v1alpha.ServerReflection", erase(v1alpha)),
    ]
}

#[derive(prost::Message)]
struct HealthListResponse {
    #[prost(btree_map = "string, message", tag = "1")]
    statuses: BTreeMap<String, HealthCheckResponse>,
}

/// `Health/List`, which tonic-health lacks.
async fn list(
    reporter: HealthReporter,
    request: http::Request<Body>,
) -> Result<Response, Infallible> {
    let health = HealthService::from_health_reporter(reporter);
    let list = tower::service_fn(|_: tonic::Request<()>| async {
        let mut statuses = BTreeMap::new();
        for service in ["", pb::SERVICE].map(String::from) {
            let check = tonic::Request::new(HealthCheckRequest {
                service: service.clone(),
            });
            statuses.insert(service, health.check(check).await?.into_inner());
        }
        Ok(tonic::Response::new(HealthListResponse { statuses }))
    });
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_REQUEST_BYTES);
    Ok(grpc.unary(list, request).await)
}

/// tonic's generated servers are always ready, so they can be called without polling first.
fn erase<S>(service: S) -> OpenService
where
    S: Service<http::Request<Body>, Future = Served> + Clone + Send + Sync + 'static,
{
    Box::new(move |request| service.clone().call(request))
}
