version: 1
name: stored
namespace: /lab
rate_hz: 10
step_delay_s: 0.08
discovery: world_model

arm:
  driver: franka
  options: {address: 192.0.2.2}
  joint_names: [j1, j2, j3, j4, j5, j6, j7]
  base_frame: fr3_link0
  tool_frame: gels
  flange_T_tool: {translation: [0, 0, 0.16], quaternion: [0, 0, 0.6, 0.8]}
  controller: {mode: cartesian_impedance, stiffness: [900, 900, 900, 40, 40, 40]}
  joints: {topic: joint_states, rate_hz: 25}
  pose: {topic: /arm/pose, rate_hz: 25, tolerance_s: 0.06}
  wrench: wrench

gripper:
  driver: robotiq
  options: {port: /dev/ttyUSB0, speed: 10}
  state: {topic: gripper/joint_states, rate_hz: 25, clock: stamp}
  joint_names: [knuckle]
  max_width_m: 0.08
  closed_at: 0.8
  open_at: 0.0

leader:
  driver: factr
  options: {config: factr.yaml}

commands:
  requested: {pose: requested/pose, joints: requested/joints, gripper: requested/gripper}
  applied: {pose: applied/pose, joints: applied/joints, gripper: applied/gripper}

streams:
  main:
    topic: main/image_raw
    size: [32, 16]
    rate_hz: 20
    latency_s: 0.05
    intrinsics: {fx: 30, fy: 31, cx: 15.5, cy: 7.5, distortion: [0.01, 0, 0, 0, 0]}
    parent: base
    parent_T_camera: {translation: [0.5, 0, 0.7], quaternion: [1, 0, 0, 0]}
  wrist:
    topic: wrist/image_raw
    size: [32, 16]
    rate_hz: 10
    intrinsics: {fx: 20, fy: 20, cx: 15.5, cy: 7.5}
    parent: tool
    parent_T_camera: {translation: [0.02, 0, -0.1]}
    root: {frame: zed_link, root_T_camera: {translation: [0, 0.03, 0]}}
  tactile_left:
    topic: left/image_raw
    size: [64, 32]
    rate_hz: 10
    required: false
    store: {crop: [16, 0, 32, 32], size: [16, 16], jpeg_quality: 95}

extra_topics: [/robot_description]

limits:
  workspace_min_m: [0.3, -0.2, 0.01]
  workspace_max_m: [0.7, 0.2, 0.5]
  joint_min_rad: [-2, -1, -2, -3, -2, 0, -2]
  joint_max_rad: [2, 1, 2, -0.1, 2, 3, 2]
  step_m: 0.015
  step_rad: 0.05
  joint_step_rad: 0.06
  force_n: 18
  gripper_max_m: 0.08

tasks:
  peg:
    instruction: insérer la goupille
    time_limit_s: 12
    start_joints_rad: [0, -0.3, 0, -2.2, 0, 1.9, 0.8]
