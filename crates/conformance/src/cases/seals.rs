use catraca::{Claimed, Error, Idempotency, Key, KeyRing, KeyState, StoreErrorKind};

use crate::rig::Rig;

async fn run(keys: &Idempotency, key: &Key) -> Result<Vec<u8>, Error> {
    match keys.claim(key).await? {
        Claimed::Replay(result) => Ok(result),
        Claimed::New(claim) => claim.complete(b"paid").await.map(|()| b"new".into()),
    }
}

pub async fn sealed_result_survives_a_rotation_and_never_runs_again(rig: Rig) {
    let under = |ring: &[u8]| {
        let ring = KeyRing::new(ring.iter().map(|byte| [*byte; 32])).unwrap();
        rig.keys().key_ring(ring).build().unwrap()
    };
    let without = rig.keys().build().unwrap();
    let [clear, sealed] = ["clear", "sealed"].map(|name| Key::new("acme", name));
    assert_eq!(run(&without, &clear).await.unwrap(), b"new");
    assert_eq!(run(&under(&[1, 2]), &sealed).await.unwrap(), b"new");

    let rotated = under(&[2, 1]);
    for key in [clear, sealed] {
        assert_eq!(run(&rotated, &key).await.unwrap(), b"paid");
        let state = rotated.inspect(&key).await.unwrap();
        assert!(matches!(state, KeyState::Done { result: Some(result), .. } if result == b"paid"));
    }
    for keys in [&under(&[2]), &without] {
        let error = run(keys, &sealed).await.unwrap_err();
        assert!(
            matches!(error, Error::Store(error) if error.kind() == StoreErrorKind::Misconfigured)
        );
    }

    without.forget(&sealed).await.unwrap();
    assert_eq!(run(&without, &sealed).await.unwrap(), b"new");
}
