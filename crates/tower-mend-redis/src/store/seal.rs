//! Encrypts what goes into Redis.
//!
//! An answer can restate its prompt, and a provider's error can quote a key. So a value is sealed
//! with a key that only its owner's request can make, and Redis holds nothing that it could read.

use bytes::Bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use tower_mend_core::store::{StoreError, StoreKey};

use crate::crypto::{hex, hmac_sha256, random};

/// The number in a Redis key is the version of its layout and of its encryption.
pub(super) const RECORD: &str = "tower-mend:record:1:";
pub(super) const LOG: &str = "tower-mend:log:1:";

/// Where a value is in Redis, and the key that opens it. Neither gives away the other.
pub(super) struct Sealer {
    pub(super) address: String,
    cipher: LessSafeKey,
}

/// Where in a log a value belongs: the log's id and the index. It opens nowhere else.
pub(super) type Place = (u64, u64);

impl Sealer {
    pub(super) fn new(prefix: &str, key: &StoreKey) -> Result<Self, StoreError> {
        let secret = hmac_sha256(key.as_bytes(), b"cipher");
        let cipher = UnboundKey::new(&CHACHA20_POLY1305, secret.as_ref());
        Ok(Self {
            address: address(prefix, key),
            cipher: LessSafeKey::new(cipher.map_err(|_| StoreError)?),
        })
    }

    /// A random nonce, the encrypted value, and its tag.
    pub(super) fn seal(&self, value: &[u8], place: Place) -> Result<Vec<u8>, StoreError> {
        let nonce = random::<NONCE_LEN>().ok_or(StoreError)?;
        let mut sealed = Vec::with_capacity(NONCE_LEN + value.len() + CHACHA20_POLY1305.tag_len());
        sealed.extend_from_slice(&nonce);
        sealed.extend_from_slice(value);
        let nonce = Nonce::assume_unique_for_key(nonce);
        let (cipher, text) = (&self.cipher, &mut sealed[NONCE_LEN..]);
        let tag = cipher.seal_in_place_separate_tag(nonce, aad(place), text);
        sealed.extend_from_slice(tag.map_err(|_| StoreError)?.as_ref());
        Ok(sealed)
    }

    pub(super) fn open(&self, mut sealed: Vec<u8>, place: Place) -> Result<Bytes, StoreError> {
        let (nonce, text) = sealed.split_first_chunk_mut().ok_or(StoreError)?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let opened = self.cipher.open_in_place(nonce, aad(place), text);
        let length = opened.map_err(|_| StoreError)?.len();
        Ok(Bytes::from(sealed).slice(NONCE_LEN..NONCE_LEN + length))
    }
}

pub(super) fn address(prefix: &str, key: &StoreKey) -> String {
    prefix.to_owned() + &hex(&hmac_sha256(key.as_bytes(), b"address").as_ref()[..16])
}

fn aad((log, index): Place) -> Aad<[u8; 16]> {
    Aad::from((u128::from(log) << 64 | u128::from(index)).to_be_bytes())
}
