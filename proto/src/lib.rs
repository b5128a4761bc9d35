//! The `proctor.v1` gRPC interface, generated from the `.proto` files beside this crate.

pub mod v1 {
    tonic::include_proto!("proctor.v1");

    /// Shows one field, since the others hold keys or secrets.
    macro_rules! debug_only {
        ($($message:ident.$field:ident),*) => {$(
            impl std::fmt::Debug for $message {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.debug_struct(stringify!($message))
                        .field(stringify!($field), &self.$field)
                        .finish_non_exhaustive()
                }
            }
        )*};
    }
    debug_only!(
        Caller.cwd,
        CreateLinkResponse.origin,
        CreateTokenResponse.name
    );
}

/// The metadata key under which an error says what to do about it.
pub const HINT: &str = "proctor-hint-bin";

/// Two builds of one release differ here if they would not understand each other.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("INTERFACE"));

/// The `.proto` files, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The size in bytes of the largest message, which is an import.
pub const MESSAGE_LIMIT: usize = 64 << 20;
