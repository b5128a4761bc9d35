//! Generates the messages, client and server. `protox` stands in for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proctor");
    let descriptors = protox::compile(["proctor/v1/supervisor.proto"], ["."])?;
    tonic_prost_build::configure()
        .build_transport(false)
        .boxed(".proctor.v1.FollowResponse.update.task")
        .boxed(".proctor.v1.LandResponse.update.landed")
        .skip_debug([".proctor.v1.Caller"])
        .compile_fds(descriptors)?;
    Ok(())
}
