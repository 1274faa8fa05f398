//! The credential (API key) that a request carries.

use std::time::Duration;

use catraca_tower::{Caller, Refusal, RequestHead};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderName, HeaderValue};
use sha2::{Digest as _, Sha256};

use crate::refusals::invalid;
use crate::settings::{CredentialPlace, Settings};

/// A SHA-256 digest.
pub(crate) type Digest = [u8; 32];

/// A caller's attributes, by their names.
pub(crate) type Attributes = Vec<(String, String)>;

pub(crate) struct Credential<'a> {
    pub secret: &'a str,
    /// The name and full value of the header that carried the secret.
    pub header: (HeaderName, &'a str),
}

impl<'a> Credential<'a> {
    /// Extracts the request's credential. `None` if the request has none and its route is public.
    pub fn of(request: &RequestHead<'a>, settings: &Settings) -> Result<Option<Self>, Refusal> {
        let mut found = None::<Self>;
        for place in &settings.credentials {
            let Some(credential) = Self::in_place(request, place)? else {
                continue;
            };
            if found
                .as_ref()
                .is_some_and(|it| it.secret != credential.secret)
            {
                return Err(invalid(
                    "this request has two different API keys: send only one",
                ));
            }
            found.get_or_insert(credential);
        }
        if found.is_some() || settings.public.covers(request) {
            return Ok(found);
        }

        let places = settings.credentials.iter().map(|place| match place {
            CredentialPlace::Bearer => "as `Authorization: Bearer KEY`".into(),
            CredentialPlace::Header(name) => format!("in the header `{name}`"),
        });
        Err(refusal(format!(
            "send an API key {}",
            Vec::from_iter(places).join(", or ")
        )))
    }

    fn in_place(
        request: &RequestHead<'a>,
        place: &CredentialPlace,
    ) -> Result<Option<Self>, Refusal> {
        let name = place.header();
        let value = request.header(name.as_str());
        if value.is_none() && request.header_count(name.as_str()) > 0 {
            let cause = format!("the header `{name}` must come once, and be UTF-8");
            return Err(invalid(cause));
        }
        let secret = match place {
            CredentialPlace::Bearer => request.bearer_token(),
            CredentialPlace::Header(_) => value.map(str::trim),
        };
        let found = secret.filter(|it| !it.is_empty()).zip(value);
        Ok(found.map(|(secret, value)| Self {
            secret,
            header: (name.clone(), value),
        }))
    }

    pub fn digest(&self) -> Digest {
        digest(self.secret)
    }

    pub fn caller(&self) -> Caller {
        Caller::new().api_key(self.secret)
    }
}

pub(crate) fn digest(secret: &str) -> Digest {
    Sha256::digest(secret).into()
}

/// Generates a secret: `prefix`, followed by 192 random bits in hex.
pub(crate) fn new_secret(prefix: &str) -> Result<String, String> {
    let mut random = [0; 24];
    getrandom::fill(&mut random)
        .map_err(|it| format!("the system gives no random numbers: {it}"))?;
    Ok(format!("{prefix}{}", const_hex::encode(random)))
}

pub(crate) fn unavailable() -> Refusal {
    let refusal = Refusal::new(503, "auth_unavailable", "the API key cannot be checked now");
    refusal.with_retry_after(Duration::from_secs(1))
}

pub(crate) fn unauthorized() -> Refusal {
    refusal("this API key is not valid".into())
}

pub(crate) fn expired() -> Refusal {
    with_challenge(Refusal::new(401, "key_expired", "this API key has expired"))
}

pub(crate) fn refusal(message: String) -> Refusal {
    with_challenge(Refusal::new(401, "unauthorized", message))
}

fn with_challenge(refusal: Refusal) -> Refusal {
    refusal.with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
}
