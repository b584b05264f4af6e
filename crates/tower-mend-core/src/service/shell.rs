/// Makes a Tower service of `struct $service(Next)`.
///
/// With `from $layer`, it also makes a Tower layer of that [`Handler`](crate::service::Handler).
/// With `@service`, the field may be an [`AnyStack`](crate::service::AnyStack).
#[macro_export]
macro_rules! shell {
    ($service:ident from $layer:ident) => {
        $crate::shell!($service);

        const _: () = {
            use $crate::service::macro_support::{Body, Bytes, Full, Request, Response};
            use $crate::service::{ClassifiedData, Layer, Next, Service};

            // The bounds are here, not on `Service`, so that the compiler names a missing
            // `ClassifyLayer` where the stack is built.
            impl<S, B> Layer<S> for $layer
            where
                S: Service<Request<Full<Bytes>>, Response = Response<B>>,
                S: Clone + Send + Sync + 'static,
                S::Future: Send,
                S::Error: Into<$crate::BoxError>,
                B: Body + Send + 'static,
                B::Data:
                    ClassifiedData + $crate::service::PutRelayLayerAboveAndClassifyLayerBeneath,
                B::Error: Into<$crate::BoxError>,
            {
                type Service = $service;

                fn layer(&self, inner: S) -> $service {
                    $service(Next::from_service(inner).under(self.clone()))
                }
            }
        };
    };
    ($service:ident) => {
        $crate::shell!(@service $service);

        #[doc(hidden)]
        impl $crate::service::Shell for $service {
            fn into_stack(self) -> $crate::service::Next {
                self.0
            }
        }
    };
    (@service $service:ident) => {
        const _: () = {
            use $crate::api::{EventBody, Failure, RequestBody, ResponseFuture};
            use $crate::service::macro_support::Request;

            impl $service {
                /// Sends one request. The service is always ready, so this is all it takes.
                pub fn send<B: RequestBody>(&self, request: Request<B>) -> ResponseFuture {
                    self.0.enter(request)
                }
            }

            $crate::always_ready!($service, EventBody, Failure, ResponseFuture);
        };
    };
}

/// Makes a Tower service of a type whose `send` takes a request with any body.
#[macro_export]
macro_rules! always_ready {
    ($service:ident, $body:ty, $error:ty, $future:ty) => {
        const _: () = {
            use std::task::{Context, Poll};

            use $crate::service::Service;
            use $crate::service::macro_support::{Body, Request, Response};

            impl $service {
                /// Stands in for `ServiceExt::ready`, which cannot infer the request's body type.
                pub async fn ready(&mut self) -> Result<&mut Self, $error> {
                    Ok(self)
                }
            }

            impl<B> Service<Request<B>> for $service
            where
                B: Body + Send + 'static,
                B::Error: Into<$crate::BoxError>,
            {
                type Response = Response<$body>;
                type Error = $error;
                type Future = $future;

                fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), $error>> {
                    Poll::Ready(Ok(()))
                }

                fn call(&mut self, request: Request<B>) -> $future {
                    self.send(request)
                }
            }
        };
    };
}
