<?xml version="1.0"?>
<package format="3">
  <name>vitac_ros</name>
  <version>0.1.0</version>
  <description>Launch files and the vitac executable. The code comes from the vitac-wm wheel.</description>
  <maintainer email="vitac@example.org">ViTac</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>trajectory_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
