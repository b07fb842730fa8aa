qdq_library(QDQInterfaces
  AtenAttention.cpp
  AtenAutocast.cpp
  AtenOperators.cpp
  AtenPrecision.cpp
  AtenRoles.cpp
  AtenWindows.cpp
  CoreRoles.cpp
  LinalgPrecision.cpp
  LinalgRoles.cpp
  Precision.cpp
  Roles.cpp
  TosaRoles.cpp
  LINK QDQUtils)
