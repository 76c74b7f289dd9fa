//! A pool of large buffers. Page faults on newly mapped memory can cost as much time as the computation, and a library
//! cannot choose the application's global allocator.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes};
use memmap2::MmapMut;

/// Smaller buffers bypass the pool, because the global allocator already reuses them.
const MIN_POOLED_BYTES: usize = 64 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A buffer that has been idle for this duration is unmapped at the next pool miss.
const IDLE_BUFFER_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on the total size of idle buffers while no [`MemoryRetentionGuard`] exists.
const MAX_IDLE_BYTES: usize = 512 << 20;

static RETENTION_GUARD_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Idle buffers, from least to most recently used.
static IDLE_BUFFER_POOL: Mutex<Vec<IdleBuffer>> = Mutex::new(Vec::new());

struct IdleBuffer {
    mapping: MmapMut,
    idle_since: Instant,
}

fn lock_pool() -> MutexGuard<'static, Vec<IdleBuffer>> {
    IDLE_BUFFER_POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the CPU kernels' idle pooled buffers to the operating system.
pub fn release_memory() {
    lock_pool().clear();
}

/// Disables the 512 MiB limit on the CPU kernels' idle pooled buffers until it is dropped, so that each training step
/// can reuse all the buffers of the previous step.
#[derive(Debug)]
pub struct MemoryRetentionGuard(());

impl Default for MemoryRetentionGuard {
    fn default() -> Self {
        RETENTION_GUARD_COUNT.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for MemoryRetentionGuard {
    fn drop(&mut self) {
        RETENTION_GUARD_COUNT.fetch_sub(1, Ordering::Relaxed);
        trim_pool(&mut lock_pool());
    }
}

/// Evicts the least recently used buffers until `pool` fits [`MAX_IDLE_BYTES`], unless a guard exists.
fn trim_pool(pool: &mut Vec<IdleBuffer>) {
    if RETENTION_GUARD_COUNT.load(Ordering::Relaxed) == 0 {
        let mut total_size_bytes = 0;
        let last_evicted_index = pool.iter().rposition(|buffer| {
            total_size_bytes += buffer.mapping.len();
            total_size_bytes > MAX_IDLE_BYTES
        });
        pool.drain(..last_evicted_index.map_or(0, |buffer_index| buffer_index + 1));
    }
}

/// Allocates a buffer for `element_count` f32 values. Its contents are initialized but unspecified.
pub fn allocate_floats(element_count: usize) -> Bytes {
    let size_bytes = element_count * size_of::<f32>();
    if size_bytes < MIN_POOLED_BYTES {
        return Bytes::from_elems(vec![0f32; element_count]);
    }
    let granularity_bytes =
        if size_bytes >= 2 * HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { MIN_POOLED_BYTES };
    let capacity_bytes = size_bytes.next_multiple_of(granularity_bytes);
    let mapping = take_idle_buffer(capacity_bytes).unwrap_or_else(|| {
        let layout = std::alloc::Layout::array::<u8>(capacity_bytes)
            .expect("capacity_bytes does not exceed isize::MAX");
        let mapping =
            MmapMut::map_anon(capacity_bytes).unwrap_or_else(|_| std::alloc::handle_alloc_error(layout));
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        mapping
    });
    // SAFETY: `mapping` has at least `size_bytes` bytes, and the operating system zero-initialized them when it was
    // mapped.
    unsafe { Bytes::from_controller(Box::new(PooledBuffer { mapping: Some(mapping) }), size_bytes) }
}

/// Removes and returns the smallest idle buffer of `size_bytes` to `1.5 * size_bytes` bytes. On a tie, returns
/// the most recently used buffer, which is the most likely to be in cache.
fn take_idle_buffer(size_bytes: usize) -> Option<MmapMut> {
    let mut pool = lock_pool();
    let best_fit_index = pool
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, buffer)| (size_bytes..=size_bytes + size_bytes / 2).contains(&buffer.mapping.len()))
        .min_by_key(|(_, buffer)| buffer.mapping.len())
        .map(|(buffer_index, _)| buffer_index);
    if best_fit_index.is_none() {
        pool.retain(|buffer| buffer.idle_since.elapsed() < IDLE_BUFFER_TIMEOUT);
    }
    best_fit_index.map(|buffer_index| pool.remove(buffer_index).mapping)
}

/// A tensor's storage, which returns to the pool when it is dropped.
struct PooledBuffer {
    /// `None` only during `drop`.
    mapping: Option<MmapMut>,
}

impl AllocationController for PooledBuffer {
    fn alloc_align(&self) -> usize {
        // The mapping is page-aligned, but Burn copies a buffer with the reported alignment and supports none larger.
        align_of::<u128>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Native
    }

    unsafe fn memory_mut(&mut self, _: AccessPolicy) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        let bytes = self.mapping.as_deref_mut().unwrap_or_default();
        // SAFETY: `u8` and `MaybeUninit<u8>` have the same layout, and the trait's contract requires the caller to
        // write only initialized bytes.
        Ok(unsafe { &mut *(std::ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) })
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        let bytes = self.mapping.as_deref().unwrap_or_default();
        // SAFETY: `u8` and `MaybeUninit<u8>` have the same layout, and a shared reference permits no writes.
        Ok(unsafe { &*(std::ptr::from_ref(bytes) as *const [MaybeUninit<u8>]) })
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let mut pool = lock_pool();
        pool.extend(self.mapping.take().map(|mapping| IdleBuffer { mapping, idle_since: Instant::now() }));
        trim_pool(&mut pool);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_idle_bytes() -> usize {
        lock_pool().iter().map(|buffer| buffer.mapping.len()).sum()
    }

    #[test]
    fn pool_is_trimmed_when_the_last_guard_is_dropped() {
        let guard = MemoryRetentionGuard::default();
        drop([(); 3].map(|()| allocate_floats(MAX_IDLE_BYTES / 8)));
        assert!(count_idle_bytes() > MAX_IDLE_BYTES);
        drop(guard);
        assert!((1..=MAX_IDLE_BYTES).contains(&count_idle_bytes()));
    }
}
