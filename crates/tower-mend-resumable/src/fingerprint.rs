//! Whether a request is the one that started its call.

use std::fmt;

use http::header::CONTENT_TYPE;
use memchr::memmem;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use sha2::{Digest, Sha256};
use tower_mend_core::request::CallersUri;
use tower_mend_wire::{RawRequest, endpoint};

/// A hash of what a request asks.
pub(crate) type Fingerprint = [u8; 32];

/// The spacing of the body and the order of its keys do not count, since another process may write
/// the same request differently. Nor does a form's boundary, which SDKs draw anew for each try.
pub(crate) fn fingerprint(request: &RawRequest) -> Fingerprint {
    let head = request.head();
    let uri = (head.extensions.get()).map_or(&head.uri, |CallersUri(uri)| uri);
    let mut hash = Sha256::new();
    let host = uri.authority().map(|host| host.as_str().to_lowercase());
    hash.update(format!("{} {}", host.unwrap_or_default(), uri.path()));
    let is_credential = |pair: &&str| endpoint::is_credential_name(endpoint::name_of(pair));
    for parameter in endpoint::parameters(uri).filter(|pair| !is_credential(pair)) {
        hash.update(format!(" {parameter}"));
    }
    hash.update("\n");
    match serde_json::from_slice(request.body()) {
        Ok(JsonHash(json)) => hash.update(json),
        Err(_) => {
            let mut rest = &request.body()[..];
            if let Some(boundary) = boundary(request) {
                while let Some(length) = memmem::find(rest, boundary.as_bytes()) {
                    hash.update((length as u64).to_le_bytes());
                    hash.update(&rest[..length]);
                    rest = &rest[length + boundary.len()..];
                }
            }
            hash.update(rest);
        }
    }
    hash.finalize().into()
}

/// What stands between the parts of a multipart body.
fn boundary(request: &RawRequest) -> Option<String> {
    let content_type = request.head().headers.get(CONTENT_TYPE)?.to_str().ok()?;
    let mut parameters = content_type.split(';').filter_map(|it| it.split_once('='));
    let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"))?;
    Some(format!("--{}", value.trim().trim_matches('"')))
}

/// The hash of a JSON value. It builds no tree, which could take 85 times the memory of the text.
struct JsonHash(Fingerprint);

impl JsonHash {
    fn of(kind: u8, bytes: &[u8]) -> Self {
        let hash = Sha256::new_with_prefix([kind]).chain_update(bytes);
        Self(hash.finalize().into())
    }
}

impl<'de> Deserialize<'de> for JsonHash {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(Hasher)
    }
}

struct Hasher;

impl<'de> Visitor<'de> for Hasher {
    type Value = JsonHash;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<JsonHash, E> {
        Ok(JsonHash::of(b'n', &[]))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<JsonHash, E> {
        Ok(JsonHash::of(b'b', &[value.into()]))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<JsonHash, E> {
        Ok(JsonHash::of(b'+', &value.to_le_bytes()))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<JsonHash, E> {
        Ok(JsonHash::of(b'-', &value.to_le_bytes()))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<JsonHash, E> {
        Ok(JsonHash::of(b'.', &value.to_le_bytes()))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<JsonHash, E> {
        Ok(JsonHash::of(b'"', value.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<JsonHash, A::Error> {
        let mut hash = Sha256::new_with_prefix("[");
        while let Some(JsonHash(element)) = elements.next_element()? {
            hash.update(element);
        }
        Ok(JsonHash(hash.finalize().into()))
    }

    /// The members' hashes are added up, so that their order does not count.
    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<JsonHash, A::Error> {
        let mut sum = 0_u128;
        while let Some((JsonHash(key), JsonHash(value))) = members.next_entry()? {
            let JsonHash(member) = JsonHash::of(b':', [key, value].as_flattened());
            sum = sum.wrapping_add(u128::from_le_bytes(std::array::from_fn(|at| member[at])));
        }
        Ok(JsonHash::of(b'{', &sum.to_le_bytes()))
    }
}
