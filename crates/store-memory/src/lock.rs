//! The lock of a shard. It keeps no list of waiters, so unlocking is a plain store, where a mutex's second atomic
//! instruction would be a fifth of a check. It is held for nanoseconds, except while a shard grows or makes room.

use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

pub(crate) type Guard<'a, T> = SpinMutexGuard<'a, T>;

/// Aligned to keep two threads' locks off one cache line.
#[repr(align(128))]
pub(crate) struct Lock<T>(SpinMutex<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock()
    }

    pub fn lock(&self) -> Guard<'_, T> {
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                None => self.wait(),
            }
        }
    }

    /// Returns once the lock has been seen free. It spins briefly, and then gives the processor up, since the holder may
    /// be waiting for it.
    #[cold]
    pub fn wait(&self) {
        let mut tries = 0u32;
        while self.0.is_locked() {
            match tries {
                0..6 => (0..1 << tries).for_each(|_| std::hint::spin_loop()),
                6..16 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(20)),
            }
            tries = tries.saturating_add(1);
        }
    }
}
