# A Franka arm with a Robotiq 2F-85, two Xense gels, a RealSense D435 outside and a ZED Mini on the
# wrist, all through other people's drivers. Copy it, and check each name against `ros2 topic list`.
# The names are those drivers' defaults, from their sources; this file has met only stand-ins.
version: 1
name: franka
namespace: /vitac     # of ViTac's own services and topics
rate_hz: 15           # steps a second
step_delay_s: 0.15    # how long a step waits for its messages; above the slowest camera's delay
discovery: localhost  # `subnet` if a driver runs on another computer

arm:  # franka_ros2
  # A Panda's are `fer_joint1` or `panda_joint1` and so on.
  joint_names: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
  base_frame: fr3_link0
  # The tool's pose comes from the joints and this: the point between the gels. Measure yours.
  flange_T_tool: {translation: [0, 0, 0.16], quaternion: [0, 0, -0.3826834, 0.9238795]}
  joints: {topic: /franka_robot_state_broadcaster/measured_joint_states, rate_hz: 1000}
  wrench: {topic: /franka_robot_state_broadcaster/external_wrench_in_base_frame, rate_hz: 1000}

gripper:  # ros2_robotiq_gripper, started in the namespace /robotiq
  state: /robotiq/joint_states
  joint_names: [robotiq_85_left_knuckle_joint]
  max_width_m: 0.085
  open_at: 0
  closed_at: 0.7929

# Name the topics on which your controller gets its targets. Without them, measured motion stands
# in for the actions, and a model cannot learn from a command that the arm failed to follow.
commands:
  applied:
    pose:     # a geometry_msgs/PoseStamped of the tool in the base frame, or
    joints:   # a sensor_msgs/JointState
    gripper:  # a sensor_msgs/JointState of the gripper's joint

# As published, these are 161 MB/s. `store` brings 500 half-minute episodes under 500 GB, and what
# it gives up is gone for good; delete it to keep everything.
streams:
  main:  # realsense-ros, with rgb_camera.color_profile:=640x480x30
    topic: /camera/camera/color/image_raw
    size: [640, 480]
    rate_hz: 30
    store: {rate_hz: 15, jpeg_quality: 90}
  wrist:  # zed-ros2-wrapper 5.1 or later, publishing HD720 at 30 Hz without downscaling
    topic: /zed/zed_node/rgb/color/rect/image  # before 5.1: /zed/zed_node/rgb/image_rect_color
    size: [1280, 720]
    rate_hz: 30
    parent: tool
    store: {rate_hz: 15, jpeg_quality: 90}
  # Contact is a few grey levels, so touch is shrunk but never JPEG. Give your Xense node's topics.
  tactile_left: &gel
    topic: /xense/left/image_raw
    size: [400, 700]
    rate_hz: 30
    store: {rate_hz: 15, size: [300, 525]}
  tactile_right:
    <<: *gel
    topic: /xense/right/image_raw

# Recorded as they come. Add /tf and /tf_static where a system ROS provides tf2_msgs.
extra_topics:
  - /camera/camera/color/camera_info
  - /zed/zed_node/rgb/color/rect/camera_info

tasks:  # any other name works too
  charger: {instruction: plug the charger into the socket}
  cucumber: {instruction: peel the cucumber}
  u-block: {instruction: insert the U-shaped block}
  cuboid: {instruction: insert the cuboid into the socket}
