# The MuJoCo twin, at the sizes that the `tiny` model takes.
version: 1
name: twin
namespace: /twin
rate_hz: 15
step_delay_s: 0.04

arm:
  driver: twin
  # Between the gels. The fingers close along the tool's y.
  flange_T_tool: {translation: [0, 0, 0.16], quaternion: [0, 0, -0.3826834, 0.9238795]}
  controller: {mode: cartesian_impedance, stiffness: [1500, 1500, 1500, 60, 60, 60]}
  joints: {topic: joint_states, rate_hz: 15}
  pose: {topic: tool_pose, rate_hz: 15}
  wrench: {topic: wrench, rate_hz: 15}

gripper:
  driver: twin
  state: {topic: gripper/joint_states, rate_hz: 15}

commands:
  requested: {pose: requested/pose, joints: requested/joints, gripper: requested/gripper}
  applied: {pose: applied/pose, joints: applied/joints, gripper: applied/gripper}

streams:
  main:
    driver: twin
    topic: main/image_raw
    size: [96, 64]
    rate_hz: 15
    intrinsics: {fx: 112, fy: 112, cx: 47.5, cy: 31.5}
    parent: base
    parent_T_camera: {translation: [0.8, -0.13, 0.2], quaternion: [0.69297, 0.45495, -0.30695, -0.46754]}
  wrist:
    driver: twin
    topic: wrist/image_raw
    size: [96, 64]
    rate_hz: 15
    intrinsics: {fx: 72, fy: 72, cx: 47.5, cy: 31.5}
    parent: tool
    parent_T_camera: {translation: [0.085, 0.0, -0.045], quaternion: [-0.27845, 0.27845, 0.64997, -0.64997]}
  tactile_left: {driver: twin, topic: tactile_left/image_raw, size: [48, 64], rate_hz: 15}
  tactile_right: {driver: twin, topic: tactile_right/image_raw, size: [48, 64], rate_hz: 15}

tasks:
  cuboid: {instruction: insert the cuboid into the socket, time_limit_s: 10}
  u-block: {instruction: insert the U-block into its two holes, time_limit_s: 10}
  charger: {instruction: plug the charger into the outlet, time_limit_s: 10}
  cucumber: {instruction: peel a strip of skin off the cucumber, time_limit_s: 10}
