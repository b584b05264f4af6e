//! Many calls on one rate limit: how fast they drain, and who goes first.

mod batches;
mod bystanders;
mod headers;
mod lone;
mod manual;
mod refusals;
mod replicas;
mod routes;
mod scale;
mod streams;
mod support;
