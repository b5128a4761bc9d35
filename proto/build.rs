//! Generates the messages, client and server. `protox` stands in for `protoc`.

use std::hash::{DefaultHasher, Hash, Hasher};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proctor");
    let descriptors = protox::compile(["proctor/v1/supervisor.proto"], ["."])?;
    let mut digest = DefaultHasher::new();
    format!("{descriptors:?}").hash(&mut digest);
    println!("cargo::rustc-env=INTERFACE={:08x}", digest.finish() as u32);
    tonic_prost_build::configure()
        .build_transport(false)
        .boxed(".proctor.v1.FollowResponse.update.task")
        .boxed(".proctor.v1.LandResponse.update.landed")
        .skip_debug([".proctor.v1.Caller"])
        .compile_fds(descriptors)?;
    Ok(())
}
