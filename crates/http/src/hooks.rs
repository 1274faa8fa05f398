//! The callbacks and settings that the application supplies in code, which a policy may rely on.

use catraca::Quota;
use futures_util::future::BoxFuture;

use crate::caller::Caller;
use crate::framework::WholeResponse;
use crate::head::RequestHead;
use crate::refusal::Refusal;

type Hook<T> = Box<dyn Fn(&RequestHead<'_>) -> T + Send + Sync>;
type Render = Box<dyn Fn(&Refusal, &RequestHead<'_>) -> WholeResponse + Send + Sync>;

pub(crate) enum Identify {
    Now(Hook<Result<Caller, Refusal>>),
    Later(Hook<BoxFuture<'static, Result<Caller, Refusal>>>),
}

#[derive(Default)]
pub(crate) struct Hooks {
    pub identify: Option<Identify>,
    pub unverified: Vec<(String, Hook<String>)>,
    pub render: Option<Render>,
    pub has_books: bool,
    pub has_loose_routes: bool,
    pub by_ip: Option<Quota>,
}

impl Hooks {
    pub fn unverified(&self, name: &str) -> Option<&Hook<String>> {
        let (_, hook) = self.unverified.iter().find(|(other, _)| other == name)?;
        Some(hook)
    }
}
