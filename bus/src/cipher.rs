//! Tokens, and the keys derived from them that encrypt worker messages on NATS.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::SystemRandom;
use stagger_model::format::{Decodable, DecodeError, Encodable};
use stagger_model::{Timestamp, TokenFingerprint, TokenId, format};

const ISSUED_PREFIX: &str = "stg_";

/// Encrypted messages allow offline brute-force attacks, so a token needs sufficient entropy.
const MIN_TOKEN_CHARACTERS: usize = 16;
const MIN_DISTINCT_CHARACTERS: usize = 6;

const SALT_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error(
    "the token is too weak: expected at least {MIN_TOKEN_CHARACTERS} ASCII characters, {MIN_DISTINCT_CHARACTERS} of them distinct, \
     with no spaces, got {token_bytes} bytes; generate a token with `openssl rand -hex 32`"
)]
pub struct WeakTokenError {
    token_bytes: usize,
}

fn generate_random_bytes<const N: usize>() -> [u8; N]
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    ring::rand::generate(&SystemRandom::new())
        .expect("the system random number generator is available")
        .expose()
}

pub fn generate_random_u64() -> u64 {
    u64::from_le_bytes(generate_random_bytes())
}

/// The secret string of a token. During a rotation, a server's secret also has the previous string, which is equally valid.
#[derive(Clone)]
pub struct TokenSecret {
    text: String,
    previous: Option<Box<Self>>,
}

impl TokenSecret {
    fn from_text(text: String) -> Self {
        Self { text, previous: None }
    }

    pub fn generate_random_secret() -> Self {
        Self::from_text(hex::encode(generate_random_bytes::<32>()))
    }

    pub fn with_previous(self, previous: Option<Self>) -> Self {
        let previous = previous.filter(|previous| previous.text != self.text).map(Box::new);
        Self { previous, ..self }
    }

    pub fn get_previous(&self) -> Option<&Self> {
        self.previous.as_deref()
    }

    pub fn without_previous(&self) -> Self {
        Self::from_text(self.text.clone())
    }

    /// Iterates over the current secret and the previous one, each as a secret that has no previous one.
    pub fn iter_generations(&self) -> impl Iterator<Item = Self> {
        std::iter::once(self).chain(self.get_previous()).map(Self::without_previous)
    }

    /// Returns the fingerprint of the current secret.
    pub fn compute_fingerprint(&self) -> TokenFingerprint {
        let digest = self.derive_key("fingerprint");
        let prefix = digest.as_ref().first_chunk().expect("a SHA-256 digest has 32 bytes");
        TokenFingerprint(u32::from_le_bytes(*prefix))
    }

    pub fn expose_secret(&self) -> &str {
        &self.text
    }

    pub fn get_token_id(&self) -> TokenId {
        let parse_issued_id =
            || u64::from_str_radix(self.text.strip_prefix(ISSUED_PREFIX)?.get(..16)?, 16).ok();
        parse_issued_id().map_or(TokenId::ROOT, TokenId)
    }

    /// Derives the token for `id` from this root token, so the Raft log and backups do not need to store token secrets.
    pub fn derive_token(&self, id: TokenId) -> Self {
        if id == TokenId::ROOT {
            return self.clone();
        }
        let key = hex::encode(self.derive_key(&format!("token {id}")));
        Self::from_text(format!("{ISSUED_PREFIX}{id}_{key}"))
            .with_previous(self.get_previous().map(|previous| previous.derive_token(id)))
    }

    /// Compares this secret, and its previous one, with `other` in constant time.
    pub fn matches_secret(&self, other: &Self) -> bool {
        hmac::verify(&other.create_hmac_key(), b"compare", self.derive_key("compare").as_ref())
            .is_ok()
            || self.get_previous().is_some_and(|previous| previous.matches_secret(other))
    }

    pub fn derive_cipher(&self) -> MessageCipher {
        MessageCipher {
            id: self.get_token_id(),
            key: hmac::Key::new(hmac::HMAC_SHA256, self.derive_key("seal").as_ref()),
            previous: self.get_previous().map(|previous| previous.derive_cipher().into()),
        }
    }

    /// Creates a signed ticket that authenticates as token `id` for `purpose` until `expires_at`.
    pub fn create_ticket(&self, purpose: &str, id: TokenId, expires_at: Timestamp) -> String {
        let claim = format!("{id}.{}", expires_at.as_seconds());
        format!("{claim}.{}", self.compute_hmac(format!("pass {purpose} {claim}").as_bytes()))
    }

    pub fn verify_ticket(&self, purpose: &str, ticket: &str, now: Timestamp) -> Option<TokenId> {
        let mut parts = ticket.split('.');
        let id = TokenId(u64::from_str_radix(parts.next()?, 16).ok()?);
        let expires_at = Timestamp::from_seconds(parts.next()?.parse().ok()?);
        (now < expires_at
            && Self::from_text(self.create_ticket(purpose, id, expires_at))
                .matches_secret(&Self::from_text(ticket.into())))
        .then_some(id)
    }

    /// Returns the hexadecimal HMAC of `text`. The caller must start `text` with a prefix that no key derivation label uses.
    pub(crate) fn compute_hmac(&self, text: &[u8]) -> String {
        hex::encode(self.sign_bytes(text))
    }

    /// Each `label` is part of the stored format: changing one invalidates issued tokens or encrypted messages.
    fn derive_key(&self, label: &str) -> hmac::Tag {
        self.sign_bytes(label.as_bytes())
    }

    fn sign_bytes(&self, bytes: &[u8]) -> hmac::Tag {
        hmac::sign(&self.create_hmac_key(), bytes)
    }

    fn create_hmac_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.text.as_bytes())
    }
}

impl FromStr for TokenSecret {
    type Err = WeakTokenError;

    fn from_str(text: &str) -> Result<Self, WeakTokenError> {
        let text = text.trim();
        let distinct_count = text.bytes().collect::<std::collections::BTreeSet<_>>().len();
        let is_strong =
            text.len() >= MIN_TOKEN_CHARACTERS && distinct_count >= MIN_DISTINCT_CHARACTERS;
        if is_strong && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Ok(Self::from_text(text.into()))
        } else {
            Err(WeakTokenError { token_bytes: text.len() })
        }
    }
}

impl fmt::Debug for TokenSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret({})", self.get_token_id())
    }
}

/// Encrypts a message as token ID, salt and ciphertext. Decryption succeeds only with the subject used for encryption.
#[derive(Clone)]
pub struct MessageCipher {
    id: TokenId,
    key: hmac::Key,
    previous: Option<Box<Self>>,
}

impl MessageCipher {
    /// Returns the unauthenticated token ID at the start of `ciphertext`.
    pub fn read_token_id(ciphertext: &[u8]) -> Option<TokenId> {
        ciphertext.first_chunk().map(|id| TokenId(u64::from_le_bytes(*id)))
    }

    pub fn get_token_id(&self) -> TokenId {
        self.id
    }

    /// Iterates over this cipher and, during a rotation, that of the previous token.
    pub(crate) fn iter_generations(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.previous.as_deref())
    }

    pub fn encrypt_message(&self, subject: &str, message: &impl Encodable) -> Bytes {
        let salt = generate_random_bytes::<SALT_BYTES>();
        let mut body = format::encode_value(message);
        let (message_key, nonce) = self.derive_message_key(&salt);
        message_key
            .seal_in_place_append_tag(nonce, Aad::from(subject), &mut body)
            .expect("the message is within the ChaCha20-Poly1305 size limit");
        [&self.id.0.to_le_bytes()[..], &salt, &body].concat().into()
    }

    /// Returns `None` if the message is forged or corrupt, and logs a warning if it is authentic but cannot be decoded.
    pub fn decrypt_message<T: Decodable>(&self, subject: &str, ciphertext: &[u8]) -> Option<T> {
        self.try_decrypt_message(subject, ciphertext)?
            .inspect_err(|error| {
                tracing::warn!("cannot decode a message on subject {subject}: {error}")
            })
            .ok()
    }

    /// Returns `None` if the message is forged or corrupt.
    pub fn try_decrypt_message<T: Decodable>(
        &self,
        subject: &str,
        ciphertext: &[u8],
    ) -> Option<Result<T, DecodeError>> {
        let (salt, body) = ciphertext.get(size_of::<TokenId>()..)?.split_first_chunk()?;
        self.iter_generations().find_map(|cipher| {
            let (message_key, nonce) = cipher.derive_message_key(salt);
            let mut body = body.to_vec();
            let plaintext = message_key.open_in_place(nonce, Aad::from(subject), &mut body).ok()?;
            Some(format::decode_value(plaintext))
        })
    }

    /// Derives a single-use key from `salt`, so the nonce can be constant.
    fn derive_message_key(&self, salt: &[u8; SALT_BYTES]) -> (LessSafeKey, Nonce) {
        let key = UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&self.key, salt).as_ref());
        (
            LessSafeKey::new(key.expect("a SHA-256 digest has the length of a ChaCha20 key")),
            Nonce::assume_unique_for_key([0; 12]),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decrypts_only_unmodified_message_with_matching_key_and_subject() {
        let root = TokenSecret::generate_random_secret();
        let ciphertext = root.derive_cipher().encrypt_message("a", &"rm -rf scratch");
        assert_eq!(
            root.derive_cipher().decrypt_message::<String>("a", &ciphertext).unwrap(),
            "rm -rf scratch"
        );
        assert!(!ciphertext.windows(7).any(|window| window == b"scratch"));

        assert_eq!(root.derive_cipher().decrypt_message::<String>("b", &ciphertext), None);
        assert_eq!(
            root.derive_token(TokenId(1))
                .derive_cipher()
                .decrypt_message::<String>("a", &ciphertext),
            None
        );
        for index in size_of::<TokenId>()..ciphertext.len() {
            let mut corrupted = ciphertext.to_vec();
            corrupted[index] ^= 1;
            assert_eq!(root.derive_cipher().decrypt_message::<String>("a", &corrupted), None);
            assert_eq!(
                root.derive_cipher().decrypt_message::<String>("a", &ciphertext[..index]),
                None
            );
        }
    }

    #[test]
    fn verifies_issued_token_only_with_its_root_token() {
        let root = TokenSecret::generate_random_secret();
        let issued_token: TokenSecret =
            root.derive_token(TokenId(7)).expose_secret().parse().unwrap();
        assert_eq!(issued_token.get_token_id(), TokenId(7));
        assert!(root.derive_token(issued_token.get_token_id()).matches_secret(&issued_token));
        assert!(
            !TokenSecret::generate_random_secret()
                .derive_token(issued_token.get_token_id())
                .matches_secret(&issued_token)
        );
    }

    #[test]
    fn accepts_tokens_and_messages_of_previous_root_token() {
        let [new, old, other] = [(); 3].map(|()| TokenSecret::generate_random_secret());
        let rotating = new.clone().with_previous(Some(old.clone()));
        for id in [TokenId::ROOT, TokenId(7)] {
            let expected = rotating.derive_token(id);
            assert_eq!(expected.expose_secret(), new.derive_token(id).expose_secret());
            for (root, is_valid) in [(&new, true), (&old, true), (&other, false)] {
                let token = root.derive_token(id);
                assert_eq!(expected.matches_secret(&token), is_valid);
                let ciphertext = token.derive_cipher().encrypt_message("a", &true);
                let message = expected.derive_cipher().decrypt_message("a", &ciphertext);
                assert_eq!(message, is_valid.then_some(true));
            }
        }
        assert!(new.clone().with_previous(Some(new)).get_previous().is_none());
    }

    #[test]
    fn derives_released_tokens_and_tickets() {
        let root: TokenSecret = "0123456789abcdef".parse().unwrap();
        assert_eq!(
            root.derive_token(TokenId(7)).expose_secret(),
            "stg_0000000000000007_5763c4f3b8e76356cf7ae9d616f5b99f76e41522b966073f776d3a154d7f143e"
        );
        assert_eq!(root.compute_fingerprint(), TokenFingerprint(1_640_709_397));
        assert_eq!(
            root.create_ticket("ui", TokenId(7), Timestamp::from_seconds(9)),
            "0000000000000007.9.7ad5d2ca11a31e4a434199c18c2824e38b980c6db277c8745d6ed0305dee8912"
        );
    }

    #[test]
    fn rejects_weak_tokens() {
        for token in
            ["", "secret", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "long enough but with spaces"]
        {
            assert!(token.parse::<TokenSecret>().is_err(), "{token}");
        }
    }
}
