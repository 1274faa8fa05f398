use std::sync::{Arc, Mutex};

use catraca_http::{Event, EventKind, Gate, Observer};
use catraca_store_memory::MemoryStore;

use crate::app::{Ask, Serve, Setup};

crate::everywhere!(head_of_a_request_is_kept_only_for_an_observer_that_reads_it);

/// Notes what it can learn about each refused request.
struct Auditor {
    reads_requests: bool,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Observer for Auditor {
    fn observe(&self, event: &Event<'_>) {
        if event.kind() == EventKind::Refused {
            let names = ["method", "path", "header.X-Do", "ip"];
            let values = names.map(|name| event.attribute(name).unwrap_or("-"));
            self.seen.lock().unwrap().push(values.join(" "));
        }
    }

    fn reads_requests(&self) -> bool {
        self.reads_requests
    }
}

async fn head_of_a_request_is_kept_only_for_an_observer_that_reads_it<F: Serve>(setup: Setup) {
    for (reads_requests, wanted) in [
        (true, "POST /pay refuse 127.0.0.1"),
        (false, "- - - 127.0.0.1"),
    ] {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let auditor = Auditor {
            reads_requests,
            seen: seen.clone(),
        };
        let builder = Gate::<F>::builder(MemoryStore::new()).limit_by_ip("5/1h".parse().unwrap());
        let app = setup.serve(builder.observer(auditor).build().unwrap());

        let answer = app.post("/pay?a=1").header("x-do", "refuse").answer().await;
        assert_eq!(answer.status, 402);
        assert_eq!(*seen.lock().unwrap(), [wanted]);
    }
}
