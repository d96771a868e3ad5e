# A Franka arm and its devices, on ViTac's own drivers. docs/rig.md explains every key.
# `vitac init` adds the streams. Fill in each blank value, then run `vitac doctor` on this file.
version: 1
name: lab
namespace: /vitac     # of all its topics and services
rate_hz: 15           # steps a second
step_delay_s: 0.15    # how long a step waits for its messages; above the slowest camera's delay
discovery: localhost  # `subnet` lets other computers see and command the rig

arm:
  driver: franka
  options:
    address:  # of the control box; there is no default
  # The point between the gels, from the flange. Measure yours.
  flange_T_tool: {translation: [0, 0, 0.16], quaternion: [0, 0, -0.3826834, 0.9238795]}
  joints: joint_states
  pose: tool_pose
  wrench: wrench

gripper:
  driver: robotiq
  options:
    port:  # its RS-485 adapter, under /dev/serial/by-id
    speed: 0  # 0 to 255; the lowest spares the gels
    force: 0
  state: {topic: gripper/joint_states, rate_hz: 30}

# A FACTR leader arm. Without one, the keyboard jogs the arm.
# leader:
#   driver: factr
#   options:
#     config: factr/configs/franka_example.yaml  # FACTR's own file, from this file's folder
#     port:  # its U2D2, under /dev/serial/by-id

commands:
  requested: {pose: requested/pose, joints: requested/joints, gripper: requested/gripper}
  applied: {pose: applied/pose, joints: applied/joints, gripper: applied/gripper}

# The tool stays in this box, in metres from the arm's base. Keep it above your table.
limits:
  workspace_min_m: [0.25, -0.4, 0.02]
  workspace_max_m: [0.75, 0.4, 0.6]

tasks:  # any other name works too
  charger: {instruction: plug the charger into the socket}
  cucumber: {instruction: peel the cucumber}
  u-block: {instruction: insert the U-shaped block}
  cuboid: {instruction: insert the cuboid into the socket}

# Check that each role has the right device, and delete those that the rig lacks.
# What `store` gives up is gone for good; delete it to keep everything.
streams:
