# The twin with a lab's cameras and a board, to try `vitac calibrate` on. Work on a copy.
version: 1
name: twin-calibration
namespace: /twin

arm:
  driver: twin
  options:
    board: {mount: table}  # for `wrist`; `tool` for `main`; no board for markerless
    pose_noise: [0.0002, 0.0005]
  flange_T_tool: {translation: [0, 0, 0.16], quaternion: [0, 0, -0.3826834, 0.9238795]}
  joints: {topic: joint_states, rate_hz: 15}
  pose: {topic: tool_pose, rate_hz: 15}

gripper:
  driver: twin
  state: {topic: gripper/joint_states, rate_hz: 15}

commands:
  requested: {pose: requested/pose, joints: requested/joints, gripper: requested/gripper}
  applied: {pose: applied/pose, joints: applied/joints, gripper: applied/gripper}

# The twin draws from `true_pose`, which calibration never reads. Change it to bump a camera.
streams:
  main:
    driver: twin
    topic: main/image_raw
    size: [1280, 720]
    rate_hz: 15
    intrinsics: {fx: 900, fy: 900, cx: 639.5, cy: 359.5}
    parent_T_camera: {translation: [1.05, -0.3, 0.6], quaternion: [0.7, 0.42, -0.33, -0.47]}
    options:
      noise: 3
      delay_s: 0.045
      true_pose: {translation: [1.1, -0.35, 0.55], quaternion: [0.67719, 0.43127, -0.32025, -0.50285]}
  wrist:
    driver: twin
    topic: wrist/image_raw
    size: [1280, 720]
    rate_hz: 15
    intrinsics: {fx: 680, fy: 680, cx: 639.5, cy: 359.5}
    parent: tool
    options:
      noise: 3
      delay_s: 0.08
      true_pose: {translation: [0.085, 0, -0.045], quaternion: [-0.27845, 0.27845, 0.64997, -0.64997]}

tasks:
  cuboid: {instruction: insert the cuboid into the socket, time_limit_s: 10}
