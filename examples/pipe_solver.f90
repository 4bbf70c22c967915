! Calls a formula that was exported from pipe.xlsx, as docs/examples/find-a-formula.md shows.
program pipe_solver
  use dimorph_formula, only: pressure_drop
  implicit none
  double precision, parameter :: U(3) = [1.0d0, 1.5d0, 2.0d0]

  ! Water in a 40 mm pipe. The function is elemental, so any argument may be an array.
  print '(3f10.1)', pressure_drop(D=0.04d0, U=U, rho=998d0, mu=1.002d-3)
end program pipe_solver
