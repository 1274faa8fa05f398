//! The lock of a shard. It keeps no list of waiters, so unlocking is a plain store, where a mutex's second atomic
//! instruction would be a fifth of a check. It is held for nanoseconds, except while a shard grows or makes room.

use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// Aligned to keep two threads' locks off one cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Lock<T>(SpinMutex<T>);

impl<T> Lock<T> {
    #[inline(always)]
    pub fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.wait())
    }

    /// Spins briefly, then gives the processor up, since the holder may be waiting for it.
    #[cold]
    fn wait(&self) -> SpinMutexGuard<'_, T> {
        let mut tries = 0u32;
        loop {
            match tries {
                0..6 => (0..1 << tries).for_each(|_| std::hint::spin_loop()),
                6..16 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(20)),
            }
            tries = tries.saturating_add(1);
            if !self.0.is_locked()
                && let Some(guard) = self.0.try_lock()
            {
                return guard;
            }
        }
    }
}
