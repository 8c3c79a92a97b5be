//! TLS configurations whose certificates can be replaced while the server runs.

use std::error::Error;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
};

pub(crate) type LoadResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// The value that new handshakes use.
#[derive(Debug)]
pub(crate) struct Replaceable<T>(RwLock<Arc<T>>);

impl<T> Replaceable<T> {
    pub fn new(value: Arc<T>) -> Arc<Self> {
        Arc::new(Self(value.into()))
    }

    pub fn replace_value(&self, value: Arc<T>) {
        *self.0.write() = value;
    }
}

pub(crate) fn parse_certificates(pem: &[u8]) -> LoadResult<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    if certificates.is_empty() {
        return Err("the file has no PEM certificate".into());
    }
    Ok(certificates)
}

/// Fails if the key does not match the first certificate of the chain.
pub(crate) fn parse_certified_key(chain: &[u8], key: &[u8]) -> LoadResult<Arc<CertifiedKey>> {
    let (chain, key) = (parse_certificates(chain)?, PrivateKeyDer::from_pem_slice(key)?);
    Ok(CertifiedKey::from_der(chain, key, &create_crypto_provider())?.into())
}

pub(crate) fn parse_authorities(pem: &[u8]) -> LoadResult<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    parse_certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    let provider = create_crypto_provider().into();
    Ok(WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?)
}

pub(crate) fn create_acceptor(key: Arc<Replaceable<CertifiedKey>>) -> TlsAcceptor {
    let builder = ServerConfig::builder_with_provider(create_crypto_provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default protocol versions");
    Arc::new(builder.with_no_client_auth().with_cert_resolver(key)).into()
}

pub(crate) fn create_peer_config(verifier: Arc<Replaceable<WebPkiServerVerifier>>) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(create_crypto_provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default protocol versions");
    // The verifier delegates every check to the standard one.
    builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()
}

impl ResolvesServerCert for Replaceable<CertifiedKey> {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

impl ServerCertVerifier for Replaceable<WebPkiServerVerifier> {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        server_name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.0.read().verify_server_cert(end_entity, intermediates, server_name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.read().verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.read().verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.read().supported_verify_schemes()
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but requires only gcc to build"
)]
fn create_crypto_provider() -> CryptoProvider {
    ring::default_provider()
}

/// Installs the process-wide rustls crypto provider. Must be called before an HTTP client is created.
pub fn install_crypto_provider() {
    create_crypto_provider().install_default().ok();
}
