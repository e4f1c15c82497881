model Stiff "Stiff problems with known answers"
  parameter Real rate = 1, wall = 0, robertson = 0, ringing = 0;
  input Real u(start=1);
  output Real follower(start=0, fixed=true), total(start=0, fixed=true), crossed(start=0, fixed=true);
  output Real pressed(start=1, fixed=true) "Is pushed against a wall, and then pulled away";
  output Real a(start=1, fixed=true), b(start=0, fixed=true, nominal=1e-5), c(start=0, fixed=true);
  output Real p(start=1, fixed=true), q(start=0, fixed=true);
equation
  der(follower) = rate*(u + sin(time/100) - follower);
  der(total) = follower;
  when total > 500 then
    crossed = time;
  end when;
  der(pressed) = 1e-3*cos(time/100) - wall*max(0, pressed - 1);
  der(a) = robertson*(1e4*b*c - 0.04*a);
  der(c) = robertson*3e7*b^2;
  der(b) = -der(a) - der(c);
  der(p) = ringing*q;
  der(q) = -ringing*p;
end Stiff;
