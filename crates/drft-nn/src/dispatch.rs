//! Run-time selection of an operation's implementation and of the SIMD instruction set.

/// Calls `cpu::$op_name` if `$input` is an f32 tensor on the CPU backend, and `reference::$op_name` otherwise.
macro_rules! dispatch_op {
    ($op_name:ident($input:ident $(, $argument:expr)*)) => {
        if cpu::is_supported(&$input) {
            cpu::$op_name($input $(, $argument)*)
        } else {
            reference::$op_name($input $(, $argument)*)
        }
    };
}

/// Compiles `$body` for each SIMD instruction set, and runs the widest version that the CPU supports.
/// `$simd_token` is bound to that instruction set's `fearless_simd` token.
macro_rules! simd {
    ($simd_token:ident => $($body:tt)*) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd_token => { $($body)* })
    };
    ($($body:tt)*) => {
        simd!(_simd_token => $($body)*)
    };
}
