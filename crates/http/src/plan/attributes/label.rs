//! The attributes that are kept with a grant, a held key or a charge, so that an operator can tell
//! whose it is.

use catraca::__private::{Label, as_shown};

use crate::plan::attributes::source::{Facts, Source};
use crate::plan::routing::route::Routes;

/// The values of `sources` for display, with credentials and long values truncated.
pub(crate) fn label<'a>(sources: &[Source], facts: &impl Facts<'a>, routes: &Routes) -> Label {
    as_shown(&values_of(sources, facts, routes))
}

/// An attribute that is absent or unreadable is left out.
pub(crate) fn values_of<'a>(sources: &[Source], facts: &impl Facts<'a>, routes: &Routes) -> Label {
    let mut values = Label::new();
    for source in sources {
        if let Ok(Some(value)) = facts.value(source, routes) {
            values.insert(source.to_string(), value.into_owned());
        }
    }
    values
}
